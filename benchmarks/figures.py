"""How the benchmarks sum samples up and print them."""

import math


def p99(samples):
    """By nearest rank, so of fewer than 100 samples it is the worst."""
    return sorted(samples)[math.ceil(0.99 * len(samples)) - 1]


def figure(value):
    return f"{value:,.{0 if value >= 100 else 1 if value >= 10 else 2}f}"


def print_row(*cells):
    print("|", " | ".join(cells), "|", flush=True)


def print_head(*cells):
    print()
    print_row(*cells)
    print("|---" * len(cells) + "|")
