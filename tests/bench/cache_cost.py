"""Bills long scripted sessions on a simulated prompt cache. docs/cost.md has the method and the figures."""

import sys
from pathlib import Path
from statistics import fmean

import click
import orjson
from attrs import evolve

sys.path.insert(0, str(Path(__file__).parents[1]))

from bench.cost_strategies import FLOOR, OURS, compare, ours
from bench.scripted_session import Script
from fc_core.policies import default_policies

RESULT_TOKENS = (1000, 2000, 4000)
DOLLARS_PER_TOKEN = 3e-6


@click.command(help=__doc__)
@click.option("--steps", default=300, type=click.IntRange(30), show_default=True)
@click.option("--seeds", default=2, type=click.IntRange(1), show_default=True, help="Sessions to average.")
@click.option("--sweep", multiple=True, metavar="NAME.FIELD=VALUE[,...]", help="Compare settings with the defaults.")
def main(steps, seeds, sweep):
    scripts = {tokens: [Script(tokens, steps, seed) for seed in range(seeds)] for tokens in RESULT_TOKENS}
    if sweep:
        _sweep(scripts, {"Defaults": default_policies()} | {text: _policies(text) for text in sweep})
    elif faults := _compare(scripts):
        raise click.ClickException("\n".join(faults))


def _compare(scripts):
    faults = []
    _head("Results", "Strategy", "Cost", "Against ours", "Hit rate", "Results kept", "Request", "Summaries", "Prunes")
    for tokens, seeded in scripts.items():
        runs = [compare(script) for script in seeded]
        for name in runs[0]:
            cost, hit_rate, *counts = _means([run[name] for run in runs])
            ratio = cost / fmean(run[OURS].cost for run in runs)
            cells = (f"{count:,.0f}" if count > 100 else f"{count:.1f}" for count in counts)
            _row(f"{tokens:,}", name, _dollars(cost), f"{ratio:.2f}×", f"{hit_rate:.1%}", *cells)
        faults += [f"{script}: {fault}" for script, run in zip(seeded, runs, strict=True) for fault in _faults(run)]
    return faults


def _faults(run):
    if run[OURS].unexplained:
        yield f"{run[OURS].unexplained} cache misses are unexplained."
    for name, figures in run.items():
        if name not in (OURS, FLOOR) and figures.cost <= run[OURS].cost:
            yield f"'{name}' costs no more than the defaults."


def _sweep(scripts, settings):
    _head("Setting", *(f"{tokens:,}: cost, results kept" for tokens in scripts))
    for label, policies in settings.items():
        means = [_means([ours(script, policies) for script in seeded]) for seeded in scripts.values()]
        _row(label, *(f"{_dollars(cost)}, {kept:,.0f}" for cost, _, kept, *_ in means))


def _policies(text):
    policies = {policy.name: policy for policy in default_policies()}
    for setting in text.split(","):
        try:
            key, value = setting.split("=")
            name, field = key.split(".")
            policies[name] = evolve(policies[name], **{field: orjson.loads(value)})
        except (KeyError, TypeError, ValueError) as error:
            raise click.BadParameter(f"{setting!r} is not NAME.FIELD=VALUE for a built-in policy: {error}") from error
    return tuple(policies.values())


def _means(runs):
    names = ("cost", "hit_rate", "kept", "request_tokens", "summaries", "prunes")
    return [fmean(getattr(figures, name) for figures in runs) for name in names]


def _dollars(cost):
    return f"${cost * DOLLARS_PER_TOKEN:.2f}"


def _head(*titles):
    _row(*titles)
    click.echo("|---" * len(titles) + "|")


def _row(*cells):
    click.echo(f"| {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
