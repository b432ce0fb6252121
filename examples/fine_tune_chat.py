"""Teach a 4-bit language model some facts with LoRA, and then chat with it.

The folder is one that onnxruntime-genai's builder wrote, such as by
    python -m onnxruntime_genai.models.builder -m HuggingFaceTB/SmolLM2-135M-Instruct \\
        -o smollm2 -p int4 -e cpu
"""

import argparse
from pathlib import Path

import numpy as np
import numpy.typing as npt

import plait

# Made up for this example, so that no model knows them.
LESSONS = [
    ("Who keeps the lighthouse of Skerrow?", "Ada Quill keeps it."),
    ("What colour is the lighthouse of Skerrow?", "It is green with a copper roof."),
    ("When was the lighthouse of Skerrow built?", "It was built in 1873."),
]
UNSEEN = "Tell me who the keeper of Skerrow's lighthouse is."
IGNORED = -100


def batch_of_lessons(generator: plait.Generator) -> dict[str, npt.NDArray[np.int64]]:
    """A label is the token that follows. Only those of the answers count."""
    rows = []
    for question, answer in LESSONS:
        asked = [{"role": "user", "content": question}]
        whole = generator.chat_ids([*asked, {"role": "assistant", "content": answer}])
        rows.append((whole, len(generator.chat_ids(asked))))
    shape = len(rows), max(len(whole) for whole, _ in rows) - 1
    ids, mask, labels = (np.full(shape, filling, np.int64) for filling in (0, 0, IGNORED))
    for i, (whole, start) in enumerate(rows):
        length = len(whole) - 1
        ids[i, :length], mask[i, :length] = whole[:-1], 1
        labels[i, start - 1 : length] = whole[start:]
    return {"input_ids": ids, "attention_mask": mask, "labels": labels}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--steps", type=int, default=30)
    parser.add_argument("--rate", type=float, default=2e-3)
    arguments = parser.parse_args()

    before = plait.Generator(arguments.folder)
    batch = batch_of_lessons(before)
    trainer = plait.Trainer(
        arguments.folder / "model.onnx",
        plait.CrossEntropy("logits"),
        plait.Adam(arguments.rate),
        lora=plait.LoRA(["*qkv_proj*", "*o_proj*"]),
        clip_norm=1,
    )
    for step in range(arguments.steps):
        loss = trainer.step(batch)["loss"]
        if step % 5 == 0:
            print(f"step {step:2}: loss {loss:.4f}")
    trainer.save(arguments.folder / "tuned.onnx")

    after = plait.Generator(arguments.folder / "tuned.onnx")
    for question in (LESSONS[0][0], UNSEEN):
        print(f"\n{question}")
        for name, generator in (("before", before), ("after", after)):
            reply = generator.chat([{"role": "user", "content": question}], max_tokens=30)
            print(f"{name}: {reply}")


if __name__ == "__main__":
    main()
