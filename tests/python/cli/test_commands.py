"""The plait command."""

import re
import subprocess

import numpy as np
import onnx
import onnxruntime
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import plait

RNG = np.random.default_rng(0)
IMAGE = RNG.standard_normal((2, 3, 8, 8), np.float32)


def plait_command(line, status=0):
    """What the command printed: on standard output if it should succeed, else on standard error."""
    done = subprocess.run(["plait", *line.split()], capture_output=True, text=True)
    assert done.returncode == status, done.stderr
    return done.stderr if status else done.stdout


def weight(b, name, *shape):
    return b.weight(name, RNG.uniform(0.5, 1, shape).astype(np.float32))


def conv_block(b, x, name):
    y = b.op("Conv", [x, weight(b, f"{name}.w", 16, x.shape[1], 3, 3)], pads=[1] * 4, name=name)
    statistics = [weight(b, f"{name}.{part}", 16) for part in ("scale", "bias", "mean", "variance")]
    return b.relu(b.batch_normalization(y, *statistics))


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    b = plait.Builder()
    features = b.name(
        "features", conv_block(b, b.input("image", "float32", ["n", 3, 8, 8]), "conv")
    )
    b.output("logits", b.flatten(b.global_average_pool(features)) @ weight(b, "head", 16, 5))
    b.build().save("cnn.onnx")
    np.save("cat.npy", IMAGE)
    np.savez("feeds.npz", image=IMAGE)

    b = plait.Builder()
    ids = b.input("ids", "int64", ["batch", "length"])
    mask = b.input("attention_mask", "int64", ["batch", "length"])
    lookup = b.subgraph()
    lookup.output("rows", lookup.gather(weight(b, "table", 7, 4), lookup.cast(ids, "int32")))
    b.output("rows", b.call(lookup, [])[0])
    b.output("same_ids", b.identity(ids))
    b.output("same_mask", b.identity(mask))
    b.build().save("text.onnx")


def onnxruntime_logits(path):
    return onnxruntime.InferenceSession(path).run(None, {"image": IMAGE})[0]


@pytest.mark.parametrize("command", ["", "run", "inspect", "bench", "check", "optimize"])
def test_help_shows_how_to_use_it(command):
    text = plait_command(f"{command} --help")
    assert f"Examples:\n  plait {command} " in text if command else "inspect" in text


def test_version_and_demo():
    assert plait_command("--version") == f"plait {plait.__version__}\n"
    assert plait_command("demo")


@pytest.mark.parametrize(
    "inputs",
    ["cat.npy", "image=cat.npy", "-i image=cat.npy", "feeds.npz", "feeds.npz --no-optimize"],
)
def test_run_reads_and_saves_arrays(inputs):
    summary = plait_command(f"run cnn.onnx {inputs} -o out.npz --threads 1")
    expected = onnxruntime_logits("cnn.onnx")
    assert_allclose(np.load("out.npz")["logits"], expected, rtol=1e-4)
    assert summary.startswith("logits: float32[2, 5] = [")
    assert float(re.search(r"mean (\S+)", summary)[1]) == pytest.approx(expected.mean(), rel=1e-4)


def test_inputs_are_converted_and_other_arrays_left_aside():
    spare = {"labels": [1, 0], "objects": np.array([{}]), "dates": np.datetime64("2024-01-02")}
    np.savez("data.npz", image=IMAGE.astype(np.float64), **spare)
    plait_command("run cnn.onnx data.npz -o out.npz")
    assert_allclose(np.load("out.npz")["logits"], onnxruntime_logits("cnn.onnx"), rtol=1e-4)
    plait_command("check cnn.onnx data.npz")

    np.savez("ids.npz", ids=np.int32([[1, 6]]), attention_mask=[[True, False]])
    assert "same_ids: int64[1, 2] = [1, 6]" in plait_command("run text.onnx ids.npz")


@pytest.mark.parametrize(
    ("model", "arrays", "complaint"),
    [
        ("cnn", {"image": IMAGE * np.float64(1e300)}, "float32, which cannot hold"),
        ("cnn", {"image": IMAGE.astype(object)}, "Python objects"),
        ("text", {"ids": [[1], [2.5]]}, "cannot hold the 2.5 in row 1"),
        ("text", {"ids": [[1]], "mask": [[1]]}, "no input named 'mask'"),
    ],
)
def test_inputs_that_would_change_are_refused(model, arrays, complaint):
    np.savez("data.npz", **arrays)
    assert complaint in plait_command(f"run {model}.onnx data.npz --generate", status=1)


def test_run_saves_an_intermediate():
    plait_command("run --value features cnn.onnx cat.npy -o features.npy")
    expected = plait.Session("cnn.onnx", outputs=["features"]).run({"image": IMAGE})
    assert_array_equal(np.load("features.npy"), expected["features"])


def test_run_saves_the_items_of_a_sequence():
    b = plait.Builder()
    b.output("parts", b.split_to_sequence(b.input("x", "float32", IMAGE.shape), keepdims=False))
    b.build().save("split.onnx")
    plait_command("run split.onnx cat.npy -o out.npz")
    assert_array_equal(np.load("out.npz")["parts.1"], IMAGE[1])


def test_generated_inputs_are_valid_and_seeded():
    def generate(options):
        plait_command(f"run text.onnx -o out.npz {options}")
        return dict(np.load("out.npz"))

    assert generate("")["rows"].shape == (1, 32, 4)
    assert generate("--shape ids=2x5")["same_mask"].shape == (2, 5)
    first = generate("--size batch=3 --size length=100")
    assert set(first["same_ids"].ravel()) == set(range(7))
    assert_array_equal(first["same_mask"], np.ones((3, 100)))
    assert_array_equal(generate("--shape ids=3,100")["same_ids"], first["same_ids"])
    assert (generate("--shape ids=3,100 --seed 1")["same_ids"] != first["same_ids"]).any()


def test_missing_inputs_are_generated_only_on_request():
    np.save("ids.npy", np.zeros((2, 3), np.int64))
    assert "attention_mask" in plait_command("run text.onnx ids.npy", status=1)
    assert "same_mask: int64[2, 3]" in plait_command("run text.onnx ids.npy --generate")


@pytest.mark.parametrize(
    ("line", "status", "cause"),
    [
        ("", 2, "inspect"),
        ("fly", 2, "fly"),
        ("run", 2, "model"),
        ("run cnn.onnx --threads -1", 2, "negative"),
        ("run gone.onnx", 1, "gone.onnx"),
        ("run cat.npy", 1, "cat.npy"),
        ("run cnn.onnx gone.npy", 1, "gone.npy"),
        ("run cnn.onnx picture=cat.npy", 1, "picture"),
        ("run cnn.onnx cat.npy feeds.npz", 1, "twice"),
        ("run cnn.onnx --size batch=2", 1, r"'batch'.*\[n\]"),
        ("run cnn.onnx --size n=two", 1, "two"),
        ("run cnn.onnx --shape image=1,4,8,8", 1, r"\[1, 4, 8, 8\]"),
        ("run cnn.onnx -o out.txt", 1, "out.txt"),
        ("run cnn.onnx -o gone/out.npz", 1, "gone/out.npz"),
        ("run text.onnx cat.npy", 1, "which of the inputs"),
        ("run text.onnx -o out.npy", 1, "one array"),
        ("inspect cnn.onnx --stage final", 1, "final"),
        ("bench cnn.onnx --device abacus", 1, "abacus"),
        ("check text.onnx feeds.npz", 1, "image"),
        ("optimize cnn.onnx out.onnx --disable nonsense", 1, "nonsense"),
    ],
)
def test_an_error_names_its_cause_and_writes_nothing(line, status, cause, tmp_path):
    before = set(tmp_path.iterdir())
    assert re.search(cause, plait_command(line, status))
    assert set(tmp_path.iterdir()) == before


def test_inspect_summarises():
    text = plait_command("inspect cnn.onnx")
    assert re.search(r"image +float32\[n, 3, 8, 8\]\nOutputs\n +logits +float32\[n, 5\]", text)
    assert "1  BatchNormalization" in text
    assert f"Weights: 6 tensors, {16 * 27 + 4 * 16 + 16 * 5} elements, 2.3 kB" in text
    # 2 * (16 * 8 * 8 * 27 + 16 * 5) = 55456 for each image.
    assert "FLOPs: 55.5 kFLOP, for image[1, 3, 8, 8]" in text
    assert "FLOPs: 555 kFLOP\n" in plait_command("inspect cnn.onnx --size n=10")


def test_inspect_shows_each_stage():
    assert plait_command("inspect cnn.onnx --text") == plait.load("cnn.onnx").to_text()
    for stage in ("simplified", "lowered"):
        assert "= BatchNormalization(" not in plait_command(
            f"inspect cnn.onnx --text --stage {stage}"
        )


def test_dot_keeps_names_as_text():
    b = plait.Builder()
    x = b.input('a"]; evil -> \\N &lt;\nb', "float32", [2])
    body = b.subgraph()
    body.output("z", body.relu(x))
    b.output("y", b.if_(b.input("c", "bool", []), body, body)[0])
    b.build().save("odd.onnx")
    dot = plait_command("inspect odd.onnx --dot")
    assert r'label="a\"]; evil -> \\N &amp;lt; b"' in dot
    structure = re.sub(r'"(\\.|[^"\\])*"', "", dot)
    assert "evil" not in structure and structure.count("subgraph cluster") == 2
    vertices = set(re.findall(r"^  (\w+) \[", structure, re.MULTILINE))
    assert {end for edge in re.findall(r"(\w+) -> (\w+)", structure) for end in edge} == vertices


def test_bench_reports_latency_and_nodes():
    text = plait_command("bench cnn.onnx --runs 4 --no-optimize --top 100")
    assert re.search(r"Latency over 4 runs\n +median +[\d.]+ [num]?s", text)
    by_node = text.split("Time by node")[1]
    assert re.search(r"Conv +float32\[1, 16, 8, 8\] +conv", by_node)
    assert sum(map(float, re.findall(r"([\d.]+)%", by_node))) == pytest.approx(100, abs=1)
    assert "Time by node" in plait_command("bench text.onnx --seconds 0")


def test_check_passes_a_sound_model():
    assert "agrees" in plait_command("check cnn.onnx cat.npy")


@pytest.mark.parametrize("position", range(3))
def test_check_names_the_first_node_that_differs(position):
    # Noise without a seed differs from session to session, as a faulty kernel's result would.
    b = plait.Builder()
    x = b.input("image", "float32", [1, 3, 8, 8])
    for layer in range(3):
        x = conv_block(b, x, f"conv{layer}")
        if layer == position:
            x = x * b.op("RandomUniformLike", [x], name="noise")
    b.output("y", b.sqrt(x))
    b.build().save("noisy.onnx")
    assert "differs is node 'noise'" in plait_command("check noisy.onnx", status=1)


@pytest.mark.parametrize("tolerance", [1e-12, 0])
def test_check_finds_a_node_that_is_fused_away(tolerance):
    # Merging the norm into the convolution rounds differently, which such a tolerance shows.
    b = plait.Builder()
    x = b.cast(b.input("image", "float64", [1, 3, 8, 8]), "float32")
    b.output("y", b.tanh(conv_block(b, b.abs(x), "conv") * 0.01))
    b.build().save("fused.onnx")
    report = plait_command(f"check fused.onnx --tolerance {tolerance}", status=1)
    assert re.search(r"differs is .*(Conv|BatchNormalization)", report)


def test_optimize_writes_a_smaller_standard_file():
    assert "nodes, from 6" in plait_command("optimize cnn.onnx small.onnx")
    small = onnx.load("small.onnx")
    onnx.checker.check_model(small, full_check=True)
    assert "BatchNormalization" not in {node.op_type for node in small.graph.node}
    assert_allclose(onnxruntime_logits("small.onnx"), onnxruntime_logits("cnn.onnx"), rtol=1e-4)


def test_optimize_inlines_calls_and_keeps_or_fixes_sizes():
    plait_command("optimize text.onnx -o flat.onnx --size batch=2")
    flat = onnx.load("flat.onnx")
    assert not flat.functions and {node.domain for node in flat.graph.node} == {""}
    assert [port.shape for port in plait.load(flat).inputs] == [(2, "length")] * 2
