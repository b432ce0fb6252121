"""1,000 small updates of a 100 MB tensor, as a chain and as a Loop, beside one copy of it."""

import timeit

import numpy as np

import plait

ROWS, WIDTH, UPDATES = 25_000, 1_000, 1_000


def model(as_loop: bool) -> plait.Model:
    b = plait.Builder()
    table = b.input("table", "float32", [ROWS, WIDTH])
    row = b.input("row", "float32", [1, WIDTH])
    if as_loop:
        body = b.subgraph()
        step = body.input("step", "int64", [])
        body.output("go_on", body.input("going", "bool", []))
        carried = body.input("carried", "float32", [ROWS, WIDTH])
        body.output("updated", body.dynamic_update(carried, step * 7, row))
        table = b.loop(body, UPDATES, None, [table])[0]
    else:
        for i in range(UPDATES):
            table = b.dynamic_update(table, [7 * i], row)
    b.output("updated", table)
    return b.build()


def main() -> None:
    feeds = {"table": np.ones((ROWS, WIDTH), np.float32), "row": np.zeros((1, WIDTH), np.float32)}
    chain, loop = plait.Session(model(False)), plait.Session(model(True))
    runs = {
        "one copy": feeds["table"].copy,
        "As a chain": lambda: chain.run(feeds),
        "As a Loop": lambda: loop.run(feeds),
    }
    seconds = {name: min(timeit.repeat(run, number=1, repeat=9)) for name, run in runs.items()}
    print(
        "| 1,000 updates of a row of a 100 MB tensor | Time, in NumPy's copies of it |\n|---|--:|"
    )
    for name in ("As a chain", "As a Loop"):
        print(f"| {name} | {seconds[name] / seconds['one copy']:.2f} |")


if __name__ == "__main__":
    main()
