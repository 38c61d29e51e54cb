"""Write the coefficients of erf: `python fit_erf.py > stepwell_special/coefficients.py`."""

import mpmath as mp

mp.mp.dps = 60
NODES = 80


def fit(function, weight, end, terms):
    """The polynomial of least weighted squared error at the Chebyshev nodes of [0, end]."""
    nodes = [end * (1 + mp.cospi(mp.mpf(2 * k + 1) / (2 * NODES))) / 2 for k in range(NODES)]
    powers = mp.matrix([[weight(t) * t**n for n in range(terms)] for t in nodes])
    return mp.lu_solve(powers, mp.matrix([weight(t) * function(t) for t in nodes]))


def near(terms):
    return fit(lambda s: mp.erf(mp.sqrt(s)) / mp.sqrt(s) - 1, lambda s: 1, 1, terms)


def far(saturated, terms):
    # An error in log(erfc) reaches erf multiplied by erfc.
    return fit(lambda t: mp.log(mp.erfc(1 + t)), lambda t: mp.erfc(1 + t), saturated - 1, terms)


def show(name, doc, by_width):
    print(f"\n{name} = {{")
    for width, terms in by_width.items():
        print(f"    {width}: (", *(f"        {float(c)!r}," for c in terms), "    ),", sep="\n")
    print(f'}}\n"""{doc}"""')


SATURATED = {32: 4.0, 64: 6.0}

print('"""Written by fit_erf.py. Keys are widths in bits, and the constant term comes first."""')
print(f'\nSATURATED = {SATURATED}\n"""From here on, erf rounds to 1."""')
show("NEAR", "erf(x) / x - 1 in x * x, up to 1.", {32: near(7), 64: near(13)})
show(
    "FAR",
    "log(erfc(x)) in x - 1, from 1 until erf is saturated.",
    {32: far(SATURATED[32], 7), 64: far(SATURATED[64], 18)},
)
