"""Scoring time, start-up excluded, of our two engines beside the reference, the model card's recipe and the floor.

python -m perf.scoring DATA JUDGE --reference-python PYTHON

They take turns on each sample, so that a change in the machine's speed reaches them all alike.
"""

import json
import socket
import sys
import time
from contextlib import ExitStack, closing
from pathlib import Path
from statistics import geometric_mean, median

from transformers import AutoConfig

from lmunit_harness.cli.table import print_table
from lmunit_harness.judge.tokenizer import ChatTokenizer
from perf import workloads
from perf.floor import RateLog, tree
from perf.measuring import Contender, comparison_parser

_REST = 1.0  # seconds, for which an idle vLLM worker keeps a core busy


def main():
    parser = comparison_parser(__doc__)
    parser.add_argument("--characters", type=int, default=10_000, help="of distinct text in a sample")
    parser.add_argument("--samples", type=int, default=3, help="for each workload; the median is reported")
    parser.add_argument("--card-samples", type=int, default=1, help="how many of them the slow recipe is given")
    parser.add_argument("--save", type=Path, help="a file for every measurement")
    options = parser.parse_args()

    sizes = [options.characters] * options.samples
    drawn = {
        (name, n): cases
        for name in workloads.WORKLOADS
        for n, cases in enumerate(workloads.samples(name, options.data, options.seed, sizes))
    }
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    runs = {
        "embedded": (sys.executable, "ours", {"engine": "transformers"}),
        "reference": (options.reference_python, "reference", {}),
        "vllm": (sys.executable, "ours", {"engine": "vllm", "port": port}),
        "card": (sys.executable, "card", {}),
    }
    if not options.card_samples:
        del runs["card"]
    config, tokenizer = AutoConfig.from_pretrained(options.judge), ChatTokenizer(options.judge)
    found, contenders, starts = {who: {} for who in (*runs, "floor")}, {}, {}
    with ExitStack() as stack:
        for who, (python, script, extra) in runs.items():
            started = time.perf_counter()
            contender = Contender(python, script, judge=options.judge, dtype=options.dtype, **extra)
            contenders[who] = stack.enter_context(closing(contender))
            contender.score(workloads.WARM_UP)
            starts[who] = time.perf_counter() - started
        rates = []
        for key, cases in drawn.items():
            machine = RateLog(config, options.dtype)
            for who, contender in contenders.items():
                if who != "card" or key[1] < options.card_samples:
                    found[who][key] = contender.score(cases)
                    time.sleep(_REST)
                if who == "embedded":  # the first in turn, and the one that is compared with the floor
                    rates.append(machine.note(who))
            tokens, flops = tree(cases, tokenizer, config)
            found["floor"][key] = {"tokens": tokens, "seconds": flops / rates[-1]}
    if options.save:
        options.save.write_text(
            json.dumps({who: {f"{n} {k}": each for (n, k), each in by.items()} for who, by in found.items()})
        )
    report(drawn, found)
    processes = [
        [who, f"{starts[who]:.0f}", f"{each.measured.peak_bytes / 2**30:.1f}"] for who, each in contenders.items()
    ]
    print_table(["Process", "Seconds to start and warm up", "Peak GiB"], processes)
    print(f"Matrix products: {min(rates) / 1e9:.0f} to {max(rates) / 1e9:.0f} GFLOP/s in {options.dtype}.")


def report(drawn, found):
    def middle(name, field, who, over=None):
        """The median over a workload's samples, of a measurement or of its ratio to another contender's."""
        keys = [key for key in found[who] if key[0] == name]
        return median(found[who][key][field] / (found[over][key][field] if over else 1) for key in keys)

    cases = {name: median(len(each) for key, each in drawn.items() if key[0] == name) for name in workloads.WORKLOADS}
    seconds = [
        [
            name,
            f"{cases[name]:.0f}",
            f"{middle(name, 'tokens', 'floor'):.0f}",
            *(f"{middle(name, 'seconds', who):.1f}" for who in found),
        ]
        for name in cases
    ]
    print_table(["Seconds", "Cases", "Tree tokens", *found], seconds)
    times = [("reference", "embedded"), ("reference", "vllm"), ("card", "embedded"), ("embedded", "floor")]
    for field, pairs in {"seconds": times, "tokens": [(who, "floor") for who in found if who != "floor"]}.items():
        pairs = [pair for pair in pairs if pair[0] in found]
        ratios = {name: [middle(name, field, *pair) for pair in pairs] for name in cases}
        ratios["geometric mean"] = list(map(geometric_mean, zip(*ratios.values(), strict=True)))
        rows = [[name, *(f"{ratio:.2f}" for ratio in row)] for name, row in ratios.items()]
        print_table([f"Ratio of {field}", *map(" / ".join, pairs)], rows)
    for who in ("embedded", "vllm"):
        pairs = (zip(found[who][key]["scores"], found["reference"][key]["scores"], strict=True) for key in drawn)
        largest = max(abs(ours - theirs) for each in pairs for ours, theirs in each)
        print(f"Largest score difference, {who} and the reference: {largest:.1e}")


if __name__ == "__main__":
    main()
