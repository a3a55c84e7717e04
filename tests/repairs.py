"""Families of formulas that the compiler repairs, each with the range over which it is tried.

A range is a pair of decimal exponents, with "±" for either sign, or a function of what is drawn
so far and a standard normal number.
"""

from typing import NamedTuple

import numpy as np


class Family(NamedTuple):
    """Spellings of one function. mpmath computes the first."""

    formulas: list[str]
    ranges: dict
    least_size: float = 0.0

    def points(self, count, seed):
        random, points = np.random.default_rng(seed), []
        for _ in range(count):
            point = {}
            for name, rule in self.ranges.items():
                if callable(rule):
                    point[name] = float(rule(point, random.normal()))
                else:
                    sign = random.choice([-1, 1]) if "±" in rule else 1
                    point[name] = float(sign * 10 ** random.uniform(*rule[:2]))
            points.append(point)
        return points


PEAK = {"s": (-3, 3), "m": (-2, 3, "±"), "x": lambda p, z: p["m"] + 3 * z * p["s"]}
V = "(m + k*s**2 - x)/(sqrt(2)*s)"
U = "k/2*(2*m + k*s**2 - 2*x)"
Z = "((x - m)/s - k*s)"
RATE = {"k": (-3, 9), **PEAK}
WIDE = {"k": (-3, 3), "x": (-12, 8, "±")}
SMALL = {"k": (-1, 1), "x": (-12, 1.3, "±")}

FAMILIES = {
    "EMG by its rate": Family(
        [
            f"k/2*exp({U})*erfc({V})",
            f"erfc({V})*k*exp({U})/2",
            f"k/2*exp({U})*(1 - erf({V}))",
            f"k*exp(k*(m - x) + (k*s)**2/2)*0.5*(1 + erf({Z}/sqrt(2)))",
            f"k*exp(-k*(x - m))*exp(0.5*s**2*k**2)*(0.5 + 0.5*erf({Z}/2**0.5))",
            f"k*exp({U})*(1 - 0.5*(1 + erf({V})))",
            f"k*exp({U})*(1 - erfc(-{V})/2)",
            f"k*exp({U})/2 - k*exp({U})*erf({V})/2",
            f"-k/2*exp({U})*(erf({V}) - 1)",
            f"k/2*exp({U})*erfc((m + k*s**2 - x)/sqrt(2*s**2))",
            f"k/2*exp({U} + log(erfc({V})))",
            f"k/2*erfc({V})/exp(-{U})",
            f"k/2*exp({U})*(k/Abs(k) + erf({Z}/sqrt(2)))",
            f"k/2*exp({U})*(sign(k) + erf({Z}/sqrt(2)))",
            f"where(s > 0, k/2*exp({U}), exp(x))*erfc({V})",
        ],
        RATE,
    ),
    "EMG by its time": Family(
        [
            "s/t*exp(0.5*(s/t)**2 - (x - m)/t)*erfc((s/t - (x - m)/s)/sqrt(2))",
            "s/t*exp(s**2/(2*t**2) + (m - x)/t)*(1 + erf((x - m)/(sqrt(2)*s) - s/(sqrt(2)*t)))",
            "s/t*exp((s**2 - 2*t*(x - m))/(2*t**2))*erfc((s**2 - t*(x - m))/(sqrt(2)*s*t))",
            "s/t*exp(-x/t)*exp((m + s**2/(2*t))/t)*(1 + erf((x - (m + s**2/t))/(s*sqrt(2))))",
        ],
        {"t": (-9, 3), **PEAK},
    ),
    "EMG with a negative width": Family(
        [f"exp({U})*erfc((m + k*s**2 - x)/sqrt(2*s**2))"], RATE | {"s": (-3, 3, "±")}
    ),
    "EMG by its variance": Family(
        ["exp(k*(m - x) + k**2*s/2)*erfc((m + k*s - x)/sqrt(2*s))"],
        RATE | {"x": lambda p, z: p["m"] + 3 * z * p["s"] ** 0.5},
    ),
    "the logarithm of an EMG": Family([f"log(exp({U})*erfc({V}))", f"{U} + log(erfc({V}))"], RATE),
    "two tails": Family(
        [
            "exp((k*s)**2/2)*(exp(-k*(x - m))*erfc((k*s - (x - m)/s)/sqrt(2))"
            " + exp(k*(x - m))*erfc((k*s + (x - m)/s)/sqrt(2)))"
        ],
        RATE,
    ),
    "a decay after a pulse": Family(
        [
            f"exp({U})*(erfc({V}) - erfc((k*s + 5)/sqrt(2) + Abs(m - x)/s))",
            f"exp({U})*(erf((k*s + 5)/sqrt(2) + Abs(m - x)/s) - erf({V}))",
        ],
        RATE,
    ),
    "a Gaussian from a finite time": Family(
        [
            f"exp({U})*(erfc({V}) - erfc((m + k*s**2 - x + 4*s)/(sqrt(2)*s)))",
            f"exp({U})*(erf((m + k*s**2 - x + 4*s)/(sqrt(2)*s)) + erf(-{V}))",
        ],
        RATE | {"k": (-1, 9), "s": (0, 3)},
    ),
    "Ogata and Banks": Family(
        [
            "exp(v*L/D)*erfc((L + v*x)/(2*sqrt(D*x)))",
            "exp(v*L/D)*erfc((L + v*x)/sqrt(4*D*x))",
            "exp(v*L/D)*erfc((L/sqrt(x) + v*x**0.5)/(2*sqrt(D)))",
        ],
        {
            "v": (-1, 1),
            "L": (0, 2),
            "D": (-11, 1),
            "x": lambda p, z: p["L"] / p["v"] * np.exp(z * min(p["D"] / p["v"] / p["L"], 1) ** 0.5),
        },
    ),
    "a surface that transfers heat": Family(
        ["exp(h*L + h**2*D*x)*erfc(L/(2*sqrt(D*x)) + h*sqrt(D*x))"],
        {"h": (-3, 9), "L": (-2, 0), "D": (-1, 1), "x": (-1, 2)},
    ),
    "Mittag-Leffler of order 1/2": Family(
        ["exp(k**2*x)*erfc(k*sqrt(x))", "erfcx(k*sqrt(x))"], {"k": (-6, 9, "±"), "x": (-3, 3)}
    ),
    "Mills's ratio": Family(
        [
            "exp(-((x - m)/s)**2/2)/erfc((x - m)/(s*sqrt(2)))",
            "exp(-(x - m)**2/(2*s**2))/(1 + erf((m - x)/s/sqrt(2)))",
        ],
        {"m": (-2, 9, "±"), "s": (-2, 2), "x": (-2, 2)},
    ),
    "a truncated Gaussian": Family(
        ["exp(-(x - m)**2/(2*s**2))/erfc(-m/(s*sqrt(2)))"],
        {
            "m": lambda p, z: -(10 ** (4 + 2 * z)),
            "s": lambda p, z: abs(p["m"]) ** 0.5,
            "x": (-1, 1),
        },
    ),
    "a slab": Family(
        [
            "erfc((x - m)/s) - erfc((x + m)/s)",
            "erf((x + m)/s) - erf((x - m)/s)",
            "erf((m + x)/s) + erf((m - x)/s)",
            "erf((m + x)/s) + erf((m - x)/s) + m*1e-200",
        ],
        {"m": (0, 1), "s": (-0.5, 0.5), "x": (-2, 1.7)},
    ),
    "log erfc": Family(["log(erfc(k*x)/2)", "log(0.5 - 0.5*erf(k*x))"], WIDE | {"x": (-2, 8)}),
    "a logistic tail": Family(
        [
            "1/(1 + exp(k*x))",
            "(1 - tanh(k*x/2))/2",
            "0.5 + 0.5*tanh(-k*x/2)",
            "1 - 1/(1 + exp(-k*x))",
            "1 - expit(k*x)",
            "exp(-k*x)/(1 + exp(-k*x))",
        ],
        {"k": (-1, 1), "x": (-3, 3, "±")},
    ),
    "a logistic density": Family(
        ["exp(k*x)/(1 + exp(k*x))**2", "1/(2*cosh(k*x/2))**2", "1/(exp(k*x/2) + exp(-k*x/2))**2"],
        {"k": (-1, 1), "x": (-3, 3, "±")},
    ),
    "softplus": Family(["log1p(exp(k*x))", "log(1 + exp(k*x))"], WIDE | {"x": (-3, 8, "±")}),
    "log-sum-exp": Family(["log(exp(k*x) + m*exp(x/3))"], WIDE | {"m": (1, 3)}),
    "log cosh": Family(["log(2*cosh(k*x))"], WIDE),
    "Richards": Family(["(1 + m*exp(k*x))**(-1/m)"], {"m": (-12, 4), **WIDE}),
    "a saturation": Family(["1 - exp(-k*x)", "-(exp(-k*x) + -1)", "-expm1(-k*x)"], WIDE),
    "a ratio of sinh": Family(["sinh(k*x)/sinh(k*(Abs(x) + 1))"], WIDE | {"x": (-12, 3, "±")}),
    "Pearson VII": Family(["(1 + (x/s)**2/m)**(-m)"], {"m": (-2, 18), "s": (-1, 1), "x": (-6, 2)}),
    "compound interest": Family(
        ["(1 + k/m)**(m*x)"], {"m": (0, 18), "k": (-3, 0, "±"), "x": (-1, 2)}
    ),
    "Hill": Family(
        ["x**h/(K**h + x**h)", "1/(1 + (K/x)**h)"],
        {"K": (-12, 12), "h": (-1, 2), "x": lambda p, z: p["K"] * np.exp(3 * z / p["h"])},
    ),
    "a steep Hill curve": Family(
        [
            "(a + 3*(x/K)**h)/(1 + (x/K)**h)",
            "a + (3 - a)*x**h/(K**h + x**h)",
            "3 + (a - 3)*K**h/(K**h + x**h)",
            "(a + 3*10**(h*log10(x/K)))/(1 + 10**(h*log10(x/K)))",
        ],
        {"a": (0, 0.3), "K": (-1, 1), "h": (1.5, 3), "x": (-4, 4)},
    ),
    "a broken power law": Family(
        ["(1 + (x/K)**(1/d))**(-g*d)", "1/((x/K)**(1/d) + 1)**(d*g)"],
        {"K": (-1, 1), "d": (-4, 0), "g": (-1, 0.5, "±"), "x": (-4, 4)},
    ),
    "the logarithm of a broken power law": Family(
        ["log1p(m*x**h)", "log(1 + m*x**h)"], {"m": (-9, 9), "h": (0, 4, "±"), "x": (-4, 4)}
    ),
    "a smooth minimum": Family(
        ["x*K/(K**n + x**n)**(1/n)", "(x**(-n) + K**(-n))**(-1/n)"],
        {"K": (-12, 12), "n": (-0.5, 3), "x": lambda p, z: p["K"] * np.exp(3 * z)},
    ),
    "a gamma variate": Family(
        ["(x/t)**k*exp(k*(1 - x/t))", "exp(k)*(x/t)**k/exp(k*x/t)"],
        {"k": (0, 5), "t": (-2, 2), "x": lambda p, z: p["t"] * np.exp(3 * z / p["k"] ** 0.5)},
    ),
    "tanks in series": Family(
        ["k**k*(x/t)**(k - 1)*exp(-k*x/t)/gamma(k)/t"],
        {"k": (0, 2.6), "t": (-2, 2), "x": lambda p, z: p["t"] * np.exp(z / p["k"] ** 0.5)},
    ),
    "tight binding": Family(
        [
            "(m + x + k) - sqrt((m + x + k)**2 - 4*m*x)",
            "-(-x - k - m + ((m + x + k)*(m + x + k) - 4*m*x)**0.5)",
        ],
        {"m": (-12, 0), "k": (-3, 3), "x": (-12, 3)},
    ),
    "a dimer": Family(["-k + sqrt(k**2 + 8*k*x)"], {"k": (-3, 9), "x": (-12, 3)}),
    "a hyperbola": Family(["sqrt(1 + (k*x)**2) - 1"], WIDE),
    "a ratio of gammas": Family(
        [
            "gamma((k + x)/2)/gamma(k/2)",
            "exp(loggamma((k + x)/2) - loggamma(k/2))",
        ],
        {"k": (-2, 16), "x": (-1, 1)},
    ),
    "a negative binomial": Family(
        ["gamma(x + k)/(gamma(k)*factorial(x))*(1 + m/k)**(-k)*(m/(m + k))**x"],
        {"k": (-1, 14), "m": (0, 1), "x": (-1, 1.2)},
    ),
    "Poisson": Family(
        ["m**x*exp(-m)/gamma(x + 1)"], {"m": (1, 2.5), "x": lambda p, z: p["m"] + z * p["m"] ** 0.5}
    ),
    "Rice": Family(
        ["exp(-(x**2 + m**2)/(2*s**2))*besseli(0, x*m/s**2)"],
        {"m": (-1, 7), "s": (-1, 1), "x": lambda p, z: abs(p["m"] + z * p["s"])},
    ),
    "scaled Bessel I": Family(
        ["exp(-Abs(k*x))*besseli(1, k*x)"], {"k": (-1, 1), "x": (-6, 14, "±")}
    ),
    "a ratio of Bessel I": Family(["besseli(1, k*x)/besseli(0, k*x)"], WIDE | {"x": (-6, 12)}),
    "a ratio of Bessel K": Family(["besselk(1/3, k*x)/besselk(1.25, k*x)"], WIDE | {"x": (-6, 12)}),
    "Wright's omega": Family(["LambertW(m*exp(k*x))"], {"m": (-9, 9), **WIDE}),
    "sinc": Family(["sin(k*x)/(k*x)", "sinc(k*x)"], SMALL, 1),
    "an Airy disc": Family(["(2*besselj(1, k*x)/(k*x))**2"], SMALL, 1),
    "a sphere": Family(["(sin(k*x) - k*x*cos(k*x))/(k*x)**3"], SMALL, 1),
    "Debye": Family(["(exp(-k*x) - 1 + k*x)/(k*x)**2"], SMALL, 1),
    "Langevin": Family(["coth(k*x) - 1/(k*x)"], SMALL | {"x": (-12, 5, "±")}),
    "Planck": Family(["x**3/(exp(x/k) - 1)"], SMALL | {"x": (-12, 3, "±")}),
    "Einstein": Family(["(k/x)**2*exp(k/x)/(exp(k/x) - 1)**2"], {"k": (0, 3), "x": (-2, 12)}),
    "Box and Cox": Family(["(x**k - 1)/k"], {"k": (-14, 1, "±"), "x": (-5, 5)}, 1e-2),
    "an extreme value": Family(
        ["exp(-(1 + k*x)**(-1/k))"], {"k": (-14, -1, "±"), "x": (-3, 0.5, "±")}, 1
    ),
    "a slow decay": Family(["(1 - exp(-k*x))/k"], {"k": (-14, 1, "±"), "x": (-2, 1.5)}, 0.1),
    "a linear-quadratic dose": Family(
        ["(1 - exp(-(k*x + m*x**2)))/x"], {"k": (-6, 0), "m": (-6, 0), "x": (-6, 2)}
    ),
    "a chirp": Family(["sin(k*x + m*x**3)/x"], {"k": (-6, 0), "m": (-6, 0), "x": (-6, 1)}),
    "a thin slab": Family(
        ["(erf((x + m)/s) - erf((x - m)/s))/m"],
        {"m": (-12, 0), "s": (-0.3, 0.5), "x": (-2, 0.5)},
        0.1,
    ),
    "Brillouin": Family(
        ["(2*k + 1)/(2*k)*coth((2*k + 1)/(2*k)*x) - coth(x/(2*k))/(2*k)"],
        {"k": (-0.3, 1), "x": (-10, 4, "±")},
    ),
    "a grating": Family(["(sin(5*k*x)/sin(k*x))**2"], SMALL | {"x": (-9, 0.5)}),
    "a skewed Gaussian": Family(
        [
            "exp(-((x - m)/s)**2/2)*erfc(-k*(x - m)/s/sqrt(2))",
            "exp(-((x - m)/s)**2/2)*(1 + erf(k*(x - m)/s/sqrt(2)))",
        ],
        {"k": (-2, 2, "±"), **PEAK},
    ),
    "Wald's distribution function": Family(
        ["erfc(-sqrt(k/x/2)*(x/m - 1)) + exp(2*k/m)*erfc(sqrt(k/x/2)*(x/m + 1))"],
        {
            "k": (-1, 10),
            "m": (-1, 1),
            "x": lambda p, z: p["m"] * np.exp(z * min(p["m"] / p["k"], 1) ** 0.5),
        },
    ),
    "Bateman": Family(
        ["p/(p - q)*(exp(-q*x) - exp(-p*x))"],
        {
            "p": (-2, 2),
            "q": lambda p, z: p["p"] * (1 + z * 10 ** -abs(7 * z + 1e-3) / 4),
            "x": (-3, 1),
        },
    ),
    "gamma": Family(["gamma(k*x)"], {"k": (-1, 0), "x": (-8, 2.2, "±")}),
    "loggamma": Family(["loggamma(k*x)"], {"k": (-1, 0), "x": (-30, 30)}),
    "digamma": Family(["digamma(k*x)"], {"k": (-1, 0), "x": (-8, 3, "±")}),
    "polygamma": Family(["polygamma(3, k*x)"], {"k": (-1, 0), "x": (-8, 3, "±")}),
    "Bessel J": Family(["besselj(2, k*x)"], WIDE | {"x": (-12, 2, "±")}),
    "Bessel Y": Family(["bessely(1.5, k*x)"], WIDE | {"x": (-12, 4)}),
    "Lambert": Family(["LambertW(k*x)"], {"k": (-1, 1), "x": (-100, 100)}),
    "Lambert below 0": Family(["LambertW(-k*x)"], {"k": (-0.1, 0), "x": (-4, -0.44)}),
    "Lambert's lower branch": Family(["LambertW(-k*x, -1)"], {"k": (-0.1, 0), "x": (-40, -0.44)}),
    "Voigt": Family(["voigt(x, s, g)"], {"s": (-4, 3), "g": (-4, 3), "x": (-4, 5, "±")}),
    "hypot": Family(["hypot(k, x)"], {"k": (-100, 100), "x": (-100, 100)}),
    "atan2": Family(["atan2(k, x)"], {"k": (-40, 40, "±"), "x": (-40, 40, "±")}),
    **{
        name: Family([f"{name}(k*x)"], {"k": (-1, 0), "x": (-40, most, "±")})
        for most, names in [(40, "atan asinh"), (0, "asin acos atanh")]
        for name in names.split()
    },
    **{
        name: Family([f"{name}(k*x)"], {"k": (-1, 0), "x": (-5, 2.8, "±")})
        for name in "sin cos tan sinh cosh tanh expm1 erf erfc erfcx".split()
    },
}
