"""Where the embedded engine's time goes on a CPU, in multiples of the floor.

python -m perf.breakdown DATA JUDGE
"""

import argparse
import time
from collections import Counter
from pathlib import Path

from torch.profiler import profile
from transformers import AutoConfig

from lmunit_harness import Judge
from lmunit_harness.cli.table import print_table
from lmunit_harness.judge.tokenizer import ChatTokenizer
from perf import workloads
from perf.floor import RateLog, tree

PARTS = ("Layers' products", "Attention", "Head", "Other operators", "Python")


def part(event, config):
    """The one of PARTS that a top-level operator belongs to."""
    if event.name in ("aten::scaled_dot_product_attention", "aten::softmax", "aten::add_"):
        return "Attention"
    if any(config.vocab_size in shape for shape in event.input_shapes) and event.name != "aten::embedding":
        return "Head"
    if event.name not in ("aten::linear", "mkldnn::_linear_pointwise"):
        return "Other operators"
    return "Layers' products" if event.input_shapes[0][0] == 1 else "Attention"  # a batch, or heads


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("judge")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()

    config, tokenizer, rows = AutoConfig.from_pretrained(options.judge), ChatTokenizer(options.judge), []
    with Judge(model=options.judge, engine="transformers", devices="cpu", cache="off") as judge:
        judge.score(workloads.WARM_UP)
        machine = RateLog(config, "float32")
        for name in ("infobench", "judge_biggen"):
            [cases] = workloads.samples(name, options.data, options.seed, [10_000])
            with profile(record_shapes=True) as recorded:
                started = time.perf_counter()
                judge.score(cases)
                total = time.perf_counter() - started
            floor, seconds = tree(cases, tokenizer, config)[1] / machine.note(name), Counter()
            for event in recorded.events():
                if not event.cpu_parent:
                    seconds[part(event, config)] += event.cpu_time_total / 1e6
            seconds["Python"] = total - seconds.total()
            rows.append([name, *(f"{seconds[each] / floor:.2f}" for each in PARTS), f"{total / floor:.2f}"])
    print_table(["Over the floor", *PARTS, "All"], rows)
    print(machine)


if __name__ == "__main__":
    main()
