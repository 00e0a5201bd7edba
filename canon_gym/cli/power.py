"""The command that plans a comparison: power."""

from typing import Annotated

from typer import Option

from canon_gym.errors import InputError, whole_number


def power(
    rates: Annotated[
        str | None,
        Option(metavar="A,B", help="The success rates that you expect, such as 0.7,0.8; or the first alone."),
    ] = None,
    episodes: Annotated[int | None, Option(help="A budget per task, policy and variant.")] = None,
    tasks: Annotated[int, Option(help="How many tasks the mean is over.")] = 1,
    variants: Annotated[int, Option(help="How many variants the OOD mean is over.")] = 3,
    comparisons: Annotated[int, Option(help="How many comparisons count.")] = 1,
    stop_early: Annotated[bool, Option("--stop-early", help="Plan the budget of eval --stop-early.")] = False,
    power: Annotated[float, Option(help="The wanted chance of showing the gap.")] = 0.8,
) -> None:
    """How many episodes a gap between two rates needs, and the smallest gap that a budget can show."""
    from canon_gym.cli.terminal import show
    from canon_gym.evaluation.power import MAX_EPISODES, Design, variance_of

    for name, count in {"tasks": tasks, "variants": variants, "comparisons": comparisons}.items():
        whole_number(f"--{name}", count, 1, 10_000)
    if episodes is not None:
        whole_number("--episodes", episodes, 2, MAX_EPISODES)
    if not 0.5 <= power < 1:
        raise InputError(f"--power is a chance from 0.5 to below 1, such as 0.8; not {power}.")
    first, *others = _rates(rates or "0.5")
    if not others and episodes is None:
        raise InputError("Give two rates, as in --rates 0.7,0.8, or a budget, as in --episodes 50.")
    design, rows = Design(tasks, comparisons, stop_early, power), []
    cases = {"Cautious": 1, **({"Hopeful": variants} if variants > 1 else {})}
    for second in others:
        variances = [variance_of(first, second, count) for count in cases.values()]
        needed = [design.episodes(second - first, variance) for variance in variances]
        gap = f"{100 * first:g}% against {100 * second:g}%"
        rows.append([f"Episodes to show {gap}", *(f"{n:,}" if n else f"over {MAX_EPISODES:,}" for n in needed)])
        if episodes:
            chances = [design.chance(second - first, variance, episodes) for variance in variances]
            rows.append([f"Chance that {episodes:,} show it", *(f"{chance:.0%}" for chance in chances)])
    if episodes:
        gaps = [design.smallest_gap(first, episodes, count) for count in cases.values()]
        texts = [f"{100 * gap:+.1f} points" if gap else "none" for gap in gaps]
        rows.append([f"Smallest gap from {100 * first:g}% that {episodes:,} show", *texts])
    note = "Episodes are per task, policy and variant, as eval --episodes takes them."
    if variants > 1:
        note += f" Cautious: a scene's {variants} variants all end alike. Hopeful: they are independent."
    note += " Policies that fail on the same scenes need fewer."
    show(f"A paired test at the 5% level, with {power:.0%} power", ["", *cases], rows, note)


def _rates(text: str) -> list[float]:
    try:
        rates = [float(part) for part in text.split(",")]
    except ValueError:
        rates = []
    if len(rates) not in (1, 2) or len(set(rates)) < len(rates) or not all(0 <= rate <= 1 for rate in rates):
        raise InputError(f"--rates takes one or two different rates from 0 to 1, such as 0.7,0.8; not {text!r}.")
    return rates
