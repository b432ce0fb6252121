"""Pictures of graphs, read back with an XML parser."""

import itertools
import re
import subprocess
from dataclasses import dataclass
from xml.etree import ElementTree

import numpy as np
import pytest

import plait

SVG = "{http://www.w3.org/2000/svg}"


@dataclass
class Card:
    left: float
    top: float
    right: float
    bottom: float
    lines: list[str]
    tooltip: str
    element: ElementTree.Element

    def holds(self, x, y, margin):
        return (
            self.left - margin <= x <= self.right + margin
            and self.top - margin <= y <= self.bottom + margin
        )


def numbers(text):
    return [float(number) for number in re.findall(r"-?[\d.]+", text)]


def cards_of(diagram):
    cards = []
    for group in diagram.findall(f"{SVG}g/{SVG}g"):
        (x, y), box = numbers(group.get("transform")), group.find(f"{SVG}rect")
        right, bottom = x + float(box.get("width")), y + float(box.get("height"))
        lines = [line.text for line in group.findall(f"{SVG}text")]
        cards.append(Card(x, y, right, bottom, lines, group.findtext(f"{SVG}title"), group))
    return cards


def points_along(path):
    """Samples a path of M, V and C commands."""
    t = np.linspace(0, 1, 9)[:, None]
    points = []
    for command, arguments in re.findall(r"([MVC])([^MVC]+)", path):
        values = np.array(numbers(arguments))
        if command == "M":
            points.append(values)
        elif command == "V":
            points.extend(points[-1] + t * [0, values[0] - points[-1][1]])
        else:
            a, b, c, d = points[-1], *values.reshape(3, 2)
            s = 1 - t
            points.extend(s**3 * a + 3 * s * s * t * b + 3 * s * t * t * c + t**3 * d)
    return points


def arrows_of(diagram):
    """The points along each arrow, and its tip."""
    paths = [path.get("d") for path in diagram.findall(f"{SVG}g/{SVG}path")]
    return [
        (points_along(line), numbers(head)[:2])
        for line, head in zip(paths[::2], paths[1::2], strict=True)
    ]


def picture_of(builder):
    return ElementTree.fromstring(builder.build().to_svg())


def inspect(*arguments):
    return subprocess.run(
        ["plait", "inspect", *map(str, arguments)], capture_output=True, text=True
    )


@pytest.fixture
def saved(tmp_path):
    b = plait.Builder()
    x = b.input("x", "float32", ["batch", 4])
    product = b.op("MatMul", [x, b.weight("w", np.ones((4, 3), np.float32))], name="layer")
    b.output("y", b.softmax(product * 2, axis=0))
    b.build().save(tmp_path / "model.onnx")
    return tmp_path / "model.onnx"


def test_the_notebook_and_the_command_show_ops_shapes_and_weights(saved):
    svg = plait.load(saved)._repr_svg_()
    assert inspect(saved, "--svg", saved.with_suffix(".svg")).returncode == 0
    assert saved.with_suffix(".svg").read_text() == svg
    x, product, scaled, softmax, y = cards_of(ElementTree.fromstring(svg))
    assert x.lines == ["x", "float32[batch, 4]"] and y.lines == ["y", "float32[batch, 3]"]
    assert product.lines == ["MatMul", "float32[batch, 3]", "layer", "b: float32[4, 3]"]
    assert "b: 2" in scaled.lines and "axis=0" in softmax.tooltip


def test_times_are_shown_for_the_sizes_that_ran(saved):
    out, feed = saved.with_suffix(".svg"), saved.with_name("x.npy")
    np.save(feed, np.ones((5, 4), np.float32))
    assert inspect(saved, feed, "--svg", out, "--times").returncode == 0
    _, *nodes, _ = cards_of(ElementTree.parse(out).getroot())
    shares = [re.fullmatch(r"[\d.]+ [num]?s, ([\d.]+)%", card.lines[1])[1] for card in nodes]
    assert sum(map(float, shares)) == pytest.approx(100, abs=0.5)
    assert "MatMul" in nodes[0].lines[0] and nodes[0].lines[2] == "float32[5, 3]"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--times", "needs --svg"),
        ("--svg out.svg --times --stage loaded", "lowered graph"),
        ("--svg out.svg --text", "choose one"),
        ("--svg out.svg x.npy", "only for --times"),
        ("--svg out.svg --times x.npy", "float32[batch, 4]"),
        ("--svg missing/out.svg", "missing/out.svg"),
    ],
)
def test_a_refusal_names_its_cause(saved, monkeypatch, arguments, cause):
    monkeypatch.chdir(saved.parent)
    np.save("x.npy", np.ones(7, np.float32))
    done = inspect(saved, *arguments.split())
    assert done.returncode == 1 and cause in done.stderr
    assert not saved.with_name("out.svg").exists()


@pytest.mark.parametrize("seed", range(12))
def test_arrows_join_the_right_cards_and_touch_no_others(seed):
    rng = np.random.default_rng(seed)
    b = plait.Builder()
    values = {f"in{i}": b.input(f"in{i}", "float32", [2]) for i in range(3)}
    expected = set()
    for i in range(30):
        name = f"n{i}" + "_" * rng.integers(30)
        operands = [str(operand) for operand in rng.choice(list(values)[-12:], rng.integers(1, 4))]
        values[name] = b.op("Sum", [values[operand] for operand in operands], name=name)
        expected |= {(operand, name) for operand in operands}
    b.output("out", values[name])
    expected.add((name, "out"))

    picture = picture_of(b)
    cards = {card.lines[2 if card.lines[0] == "Sum" else 0]: card for card in cards_of(picture)}
    for one, other in itertools.combinations(cards.values(), 2):
        apart_across = one.right < other.left or other.right < one.left
        assert apart_across or one.bottom < other.top or other.bottom < one.top
    width, height = float(picture.get("width")), float(picture.get("height"))
    assert all(c.left >= 0 and c.right < width and c.bottom < height for c in cards.values())

    def cards_at(point, margin):
        return [name for name, card in cards.items() if card.holds(*point, margin)]

    drawn = []
    for points, tip in arrows_of(picture):
        drawn.append((*cards_at(points[0], 0.2), *cards_at(tip, 0.2)))
        assert not any(cards_at(point, -0.2) for point in points)
    assert sorted(drawn) == sorted(expected)


@pytest.mark.parametrize(
    ("name", "shown"),
    [
        ("</text><script>alert(1)</script>", None),
        ('a&amp;b "c" ]]> <!-- {0} {}', None),
        ("größe 大きさ 🙂", None),
        ("bell\x07\nend\uffff", "bell\ufffd end\ufffd"),
        ("é" * 100 + "end", "é" * 15 + "…" + "é" * 26 + "end"),
    ],
)
def test_names_stay_text(name, shown):
    b = plait.Builder()
    body = b.subgraph(name)
    body.output("z", body.op("Relu", [b.input(name, "float32", [name])], name=name))
    b.output("y", b.call(body, [])[0])
    picture = picture_of(b)
    tags = {element.tag.removeprefix(SVG) for element in picture.iter()}
    assert tags == {"svg", "g", "rect", "path", "text", "title"}
    assert cards_of(picture)[0].lines[0] == (shown or name)


@pytest.mark.parametrize("bad", [b"\xff\xfeok", b"\xc0\xbcok", b"\xed\xa0\x80k", b"ok\xe2\x82"])
def test_bytes_that_are_not_utf8_are_replaced(bad):
    b = plait.Builder()
    b.output("y", b.relu(b.input("name", "float32", [2])))
    model = plait.load(b.build().to_bytes().replace(b"\x04name", b"\x04" + bad))
    title = cards_of(ElementTree.fromstring(model.to_svg()))[0].lines[0]
    assert "\ufffd" in title and set(title) <= set("\ufffdok")


def test_a_body_is_drawn_inside_its_node_with_what_it_captures():
    b = plait.Builder()
    x, y = b.input("x", "float32", [2]), b.input("y", "float32", [2])
    then, otherwise = b.subgraph(), b.subgraph()
    then.output("a", then.sin(x))
    otherwise.output("b", otherwise.cos(y))
    b.output("z", b.if_(b.input("c", "bool", []), then, otherwise)[0])
    (node,) = [card for card in cards_of(picture_of(b)) if card.lines[0] == "If"]
    bodies = {
        body.findtext(f"{SVG}text"): [card.lines[0] for card in cards_of(body)]
        for body in node.element.findall(f"{SVG}g")
    }
    assert bodies == {"then_branch": ["x", "Sin", "a"], "else_branch": ["y", "Cos", "b"]}


def chain(length):
    b = plait.Builder()
    first = x = b.name("first", b.relu(b.input("x", "float32", ["n", 6])))
    for _ in range(length):
        x = b.sin(x)
    rows = b.gather(b.shape(x), [0])
    b.output("y", b.reshape(x + first, b.concat([rows, np.array([2, 3])], axis=0)))
    return b


def test_a_large_graph_names_its_sizes_and_far_values():
    assert "Shape" in [card.lines[0] for card in cards_of(picture_of(chain(3)))]
    cards = {card.lines[0]: card.lines for card in cards_of(picture_of(chain(60)))}
    assert list(cards) == ["x", "Relu", "Sin", "Add", "Reshape", "y"]
    assert "shape: [n, 2, 3]" in cards["Reshape"]
    assert "gives first" in cards["Relu"] and "from first" in cards["Add"]


def test_a_long_formula_for_a_size_is_given_once():
    b = plait.Builder()
    x, y = b.input("x", "float32", ["sentences"]), b.input("y", "float32", ["translations"])
    b.output("z", b.relu(b.concat([x, y], axis=0)))
    picture = picture_of(b)
    assert picture.findtext(f"{SVG}text") == "$1 = sentences + translations"
    assert [card.lines[1] for card in cards_of(picture)[2:]] == ["float32[$1]"] * 3


def test_a_notebook_is_spared_a_huge_picture():
    model = chain(15_000).build()
    assert model._repr_svg_() is None and model.to_svg().count(">Sin</text>") == 15_000


def test_an_empty_graph_is_an_empty_picture():
    assert cards_of(picture_of(plait.Builder())) == []
