"""Runs generated programs: the reference, the general path and the fused path of each backend, against the bounds.

PYTHONPATH=tests python -m conformance.fuzz --count 1000 --first 0 --seconds 600 --jobs 16
"""

import argparse
import re
import sys
import time
from collections import Counter
from contextlib import ExitStack, nullcontext
from dataclasses import replace
from functools import partial
from random import Random
from unittest.mock import patch

import torch
from conformance.programs import write_program

from dslc.backends import BACKENDS
from dslc.check import read
from dslc.conform.cases import RECIPES, NoCase, choose_case
from dslc.conform.gradients import has_gradients, try_gradients
from dslc.conform.steadiness import try_steadiness
from dslc.conform.suite import BUDGETS
from dslc.conform.trial import REFERENCE, Subject, Verdict, shrink, try_case
from dslc.conform.workers import Crash, run_tasks
from dslc.errors import CompileError
from dslc.plan import plan
from dslc.plan.choices import Work
from dslc.plan.classes import classify
from dslc.plan.cost.prefetching import prefetches
from dslc.plan.schedule import Schedule, ScheduleError
from dslc.plan.search.judge import Judge

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
# The kinds of case, by number. Those with long rows or many rows reach the looped and split strategies.
CASES = [0, 0, 0, 1, 1, 1, 1, 2, 2, 3, 3, 4, 4, 5, 6, 6, 7, 8, 9, 10, 11, 11]
SERIAL_BUDGET = {"cpu": 1 << 9, "cuda": 1 << 15}[DEVICE]  # the general path loops over a reduction's points one by one
assert max(CASES) == len(RECIPES) - 1


def define(text):
    return read(text, "generated.k").kernels["generated"]


def default_program(definition):
    constants = {each.name: each.default for each in definition.signature.constants}
    return definition.program({**constants, "N": 3})  # for a loop that is written out


def case_for(definition, seed, fuse, reproducible=False):
    case = choose_case(definition, Random(seed).choice(CASES), seed, {}, BUDGETS[DEVICE] if fuse else SERIAL_BUDGET)
    return replace(case, reproducible=reproducible)


def planned_for_larger_sizes(seed):
    """A plan is right below its hints too, so small arguments can try the strategies that large ones would get."""

    def inflated(*arguments, **options):
        found, random = classify(*arguments, **options), Random(seed)
        sizes = (replace(size, hint=max(size.hint, 1 << random.choice([0, 6, 10, 13, 16]))) for size in found.sizes)
        return replace(found, sizes=tuple(sizes))

    return patch("dslc.runtime.call.classify", inflated)


def planned_at_random(seed):
    """Every legal schedule is right, so a cost model that errs wildly leads to strategies and tiles of all kinds."""
    doubting = partial(plan, doubt=1.5, seed=seed)

    def chaining(program, arguments, target):
        """For small arguments a chain loses by more than the model errs."""
        try:
            return doubting(program, arguments, replace(target, schedule=Schedule(choices=(("chain", True),))))
        except ScheduleError:
            return doubting(program, arguments, target)

    return patch("dslc.runtime.variants.plan", chaining if seed % 4 == 0 else doubting)


def started_at_random(seed):
    """The search starts from any option of each rewrite, also from those that only large sizes would repay."""
    return patch.object(Work, "in_bytes", lambda work, card: Random(f"{seed} {work}").random())


def in_small_clusters():
    """Short rows then take clusters wherever those are legal, and every launch the forms that save time."""
    stack, score = ExitStack(), Judge.score
    stack.enter_context(patch("dslc.plan.launch.layout._CLUSTER_STARTS", ((32, 1), (32, 4), (64, 16))))
    stack.enter_context(patch.object(Judge, "score", lambda judge, of: score(judge, of) / (1 + of.cluster_doublings)))
    stack.enter_context(patch("dslc.lower.expressions._NOTABLE_SLOWDOWN", 0))
    stack.enter_context(patch("dslc.plan.search.launch.prefetches", lambda *launch: prefetches(*launch[:2], True)))
    return stack


def judge(text, seed, backends, reproducible=False):
    """Each subject's verdict on one case."""
    definition = define(text)
    verdicts = {}
    for fuse in (False, True):
        try:
            case = case_for(definition, seed, fuse, reproducible)
        except NoCase as error:
            return {REFERENCE: Verdict("not run", str(error))}
        with (
            planned_for_larger_sizes(seed) if fuse and seed % 3 == 1 else nullcontext(),
            planned_at_random(seed) if fuse and seed % 2 == 0 else nullcontext(),
            in_small_clusters() if fuse and seed % 6 == 1 else nullcontext(),
            started_at_random(seed) if fuse and seed % 4 == 0 else nullcontext(),
        ):
            found = try_case(definition, case, [Subject(name, fuse) for name in backends], DEVICE)
        verdicts |= {replace(subject, fuse=fuse): verdict for subject, verdict in found.items()}
    return verdicts


def judge_printed(text, seed, backends, reproducible=False):
    definition = define(text)
    try:
        case = case_for(definition, seed, fuse=True, reproducible=reproducible)
    except NoCase as error:
        return {REFERENCE: Verdict("not run", str(error))}
    return try_case(definition, case, [Subject(name, printed=True) for name in backends], DEVICE)


def judge_batches(text, seed, backends, reproducible=True):
    try:
        return try_steadiness(define(text), seed, {}, [Subject(name) for name in backends], DEVICE)
    except NoCase as error:
        return {REFERENCE: Verdict("not run", str(error))}


def gradient_case(definition, seed, reproducible=False):
    return replace(choose_case(definition, seed % 5, seed, {}, BUDGETS[DEVICE] // 16), reproducible=reproducible)


def judge_gradients(text, seed, backends, reproducible=False):
    definition = define(text)
    try:
        case = gradient_case(definition, seed, reproducible)
    except NoCase as error:
        return {REFERENCE: Verdict("not run", str(error))}
    with planned_for_larger_sizes(seed) if seed % 3 == 1 else nullcontext():
        return try_gradients(definition, case, [Subject(name) for name in backends], DEVICE)


def differentiable_program(seed):
    """The first program from this seed that has a float on both sides."""
    random = Random(seed)
    while True:
        definition = define(text := write_program(random))
        if has_gradients(default_program(definition)):
            return text


def program_of(seed, gradients):
    return differentiable_program(seed) if gradients else write_program(Random(seed))


def attempt(task):
    seed, backends, deadline, gradients, printed, reproducible, batches = task
    if time.time() > deadline:
        return None
    try:
        chosen = judge_gradients if gradients else judge_printed if printed else judge_batches if batches else judge
        return chosen(program_of(seed, gradients), seed, backends, reproducible)
    except CompileError as error:
        return {REFERENCE: Verdict("fail", f"the checker refused it:\n{error}")}


def parentheses(text):
    opened = []
    for at, character in enumerate(text):
        if character == "(":
            opened.append(at)
        elif character == ")":
            yield opened.pop(), at + 1


def operands(text):
    """The parts of an expression between its outermost commas, clauses and operators."""
    masked = text
    while (flatter := re.sub(r"[(\[][^()\[\]]*[)\]]", lambda m: "_" * len(m[0]), masked)) != masked:
        masked = flatter
    return [text[m.start() : m.end()] for m in re.finditer(r"[^ ,]+", masked) if re.match(r"[\w(]", text[m.start()])]


def simpler(text):
    """Texts with a line or a block less, or with an operand in the place of an operation. Most do not compile."""
    lines = text.splitlines(keepends=True)
    for first, line in enumerate(lines):
        ends = [at for at in range(first, len(lines)) if lines[at].strip() == "}"][:3] if "{" in line else [first]
        for last in ends:
            yield "".join(lines[:first] + lines[last + 1 :])
            yield "".join(lines[:first] + lines[first + 1 : last] + lines[last + 1 :])
    body = text.index("{", text.index("kernel"))
    for start, stop in sorted(parentheses(text), key=lambda span: span[0] - span[1]):
        name = re.search(r"\w*$", text[:start]).start()
        yield from (text[:name] + part + text[stop:] for part in operands(text[start + 1 : stop - 1]) if start > body)
    for option in re.finditer(r", (reverse|exclusive)=true", text):
        yield text[: option.start()] + text[option.end() :]


def tidied(text):
    """Without the parameters and outputs that the body no longer names."""

    def used(declaration):
        return declaration[0] * (len(re.findall(rf"\b{declaration[1]}\b", text)) > 1)

    text = re.sub(r"(?:, )?(?:inout )?\b([a-z]+\d+): \w+(?:\[[^\]]*\])?(?: = none)?(?=[,)])", used, text)
    return text.replace("(, ", "(").replace(" -> ()", "")


def reduce_failure(text, seed, subject, gradients=False, reproducible=False):
    """A smaller program, and sizes, on which `subject` still fails."""
    definition = define(text)
    if gradients:
        case, verdict = gradient_case(definition, seed, reproducible), None
    else:
        case = case_for(definition, seed, subject.fuse, reproducible)
        case, verdict = shrink(definition, case, subject, DEVICE) or (case, None)
    tried = set()
    while True:
        for other in (tidied(other) for other in simpler(text)):
            if other not in tried and (found := failure_of(other, case, subject, gradients)):
                text, verdict = other, found
                break
            tried.add(other)
        else:
            return text, case, verdict


def failure_of(text, case, subject, gradients):
    try:
        definition = define(text)
        chosen = choose_case(definition, case.number, case.seed, case.values, BUDGETS[DEVICE])
        case = replace(chosen, reproducible=case.reproducible)
    except (CompileError, KeyError, NoCase):
        return None
    verdict = (try_gradients if gradients else try_case)(definition, case, [subject], DEVICE).get(subject)
    return verdict if verdict and verdict.status == "fail" else None


def show_failure(seed, failures, reduce, gradients, reproducible, batches):
    text = program_of(seed, gradients)
    print(f"\n# seed {seed}\n{text}", end="")
    for subject, verdict in failures.items():
        print(f"{subject}: {verdict.message}")
    subject = next(iter(failures))
    backend = f" --backend {subject.backend}" * (subject.backend in BACKENDS) + " --gradients" * gradients
    backend += " --printed" * subject.printed + " --reproducible" * reproducible + " --batches" * batches
    print(f"to repeat: PYTHONPATH=tests python -m conformance.fuzz --first {seed} --count 1{backend} --reduce")
    if reduce and not batches:
        text, case, verdict = reduce_failure(text, seed, subject, gradients, reproducible)
        print(f"\n# reduced: case {case.number}, {case.defines}\n{text}{(verdict or failures[subject]).message}")


def main(words=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--count", type=int, default=100, help="of programs")
    parser.add_argument("--first", type=int, default=0, help="the first program's seed")
    parser.add_argument("--seconds", type=float, default=float("inf"), help="after which no program is started")
    parser.add_argument("--backend", action="append", choices=[*BACKENDS, "reference"], help="by default, all")
    parser.add_argument("--jobs", type=int, default=1, help="worker processes; 0 runs all in this one")
    parser.add_argument("--reduce", action="store_true", help="also finds a smaller program for each failure")
    parser.add_argument("--gradients", action="store_true", help="checks the programs' gradients instead")
    parser.add_argument("--printed", action="store_true", help="runs the programs' printed modules instead")
    parser.add_argument("--reproducible", action="store_true", help="runs in that mode, and compares all bits")
    parser.add_argument("--batches", action="store_true", help="compares that mode's bits across batches and runs")
    options = parser.parse_args(words)
    backends = [name for name in options.backend or BACKENDS if name != "reference"]
    started, counts = time.time(), Counter()
    seeds = range(options.first, options.first + options.count)
    waiting = list(seeds)
    modes = options.gradients, options.printed, options.reproducible, options.batches
    tasks = [(seed, backends, started + options.seconds, *modes) for seed in seeds]
    for (seed, *_), verdicts in run_tasks(attempt, tasks, options.jobs):
        if isinstance(verdicts, Crash):
            verdicts = {Subject(name): Verdict("fail", verdicts.message) for name in backends or ["reference"]}
        statuses = {verdict.status for verdict in verdicts.values()} if verdicts else {"not started"}
        counts[min(statuses)] += 1  # in this order: fail, not run, pass
        if "fail" in statuses:
            failures = {subject: verdict for subject, verdict in verdicts.items() if verdict.status == "fail"}
            show_failure(seed, failures, options.reduce, options.gradients, options.reproducible, options.batches)
            sys.stdout.flush()
        waiting.remove(seed)
        if verdicts and (counts.total() % 25 == 0 or len(waiting) < options.jobs):
            progress = f"{counts.total()} of {options.count} programs, {time.time() - started:.0f} s"
            print(progress + f"; the first unfinished seed is {waiting[0]}" if waiting else progress, file=sys.stderr)
    print(
        f"\n{counts['pass']} programs passed, {counts['fail']} failed, {counts['not run']} could not be judged and "
        f"{counts['not started']} were not started, from seed {options.first}, on {', '.join(backends) or 'reference'} "
        f"({DEVICE}), in {time.time() - started:.0f} s"
    )
    return 1 if counts["fail"] else 0


if __name__ == "__main__":
    sys.exit(main())
