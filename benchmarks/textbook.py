"""Fits with no start to data simulated from textbook models, at random scales and offsets.

A fit is right if its sum of squares is no higher than that of a local fit from the true values.

Usage: python -m benchmarks.textbook [repeats] [seed]
"""

import math
import sys
import time
import warnings

import numpy as np

import symfit_core as sf
from benchmarks.common import duration, show

# The true values are drawn for x in [0, 10] and y near 1. A unit after each range says how the
# parameter scales; "@" marks a place on the x axis, and "+" a level on the y axis, which shift.
MODELS = {
    "decay": "a*exp(-k*x) + c | a 1 3 y, k .15 2 /x, c -1 1 +",
    "two decays": "a*exp(-x/s) + b*exp(-x/t) | a 1 2 y, s .2 .7 x, b 1 2 y, t 3 10 x",
    "three decays": "a*exp(-p*x) + b*exp(-q*x) + c*exp(-r*x)"
    " | a 1 2 y, p 4 8 /x, b 1 2 y, q .7 1.2 /x, c 1 2 y, r .05 .15 /x",
    "stretched decay": "a*exp(-(x/t)**b) | a 1 2 y, t 1 5 x, b .4 2.5 1",
    "Mitscherlich": "top + (low - top)*exp(-k*x) | top 2 3 +, low 0 1 +, k .15 1 /x",
    "power law": "a*x**b + c | a 1 2 y/x^b, b .3 2.5 1, c -1 1 +",
    "Michaelis-Menten": "V*x/(K + x) | V 1 2 y, K .3 8 x",
    "substrate inhibition": "V*x/(K + x + x**2/I) | V 1 2 y, K .5 2 x, I 2 10 x",
    "Hill": "V*x**n/(K**n + x**n) | V 1 2 y, K 1 6 x, n .8 5 1",
    "four-parameter logistic": "d + (a - d)/(1 + (x/c)**b) | a 2 3 +, d 0 1 +, c 1 6 x, b 1 5 1",
    "five-parameter logistic": "d + (a - d)/(1 + (x/c)**b)**g"
    " | a 2 3 +, d 0 1 +, c 2 5 x, b 2 5 1, g .5 2 1",
    "logistic": "top/(1 + exp(-k*(x - m))) | top 1 2 y, k .7 5 /x, m 2 8 @",
    "Gompertz": "a*exp(-b*exp(-c*x)) | a 1 2 y, b 2 20 1, c .4 1.2 /x",
    "Richards": "a/(1 + v*exp(-k*(x - m)))**(1/v) | a 1 2 y, v .3 3 1, k .8 2 /x, m 3 7 @",
    "Weibull growth": "a - b*exp(-(x/s)**p) | a 2 3 +, b 1 2 y, s 2 6 x, p 1 4 1",
    "Bateman": "f*ka/(ka - ke)*(exp(-ke*x) - exp(-ka*x)) | f 1 2 y, ka 1 4 /x, ke .1 .6 /x",
    "Arrhenius": "A*exp(-E/(x + T)) | A 1 2 y, E 5 30 x, T 2 6 x",
    "Planck": "a*x**3/(exp(x/T) - 1) | a 1 2 y/x^3, T .5 2 x",
    "Gaussian": "a*exp(-(x - m)**2/(2*w**2)) + c | a 1 2 y, m 1 9 @, w .15 2 x, c -1 1 +",
    "Lorentzian dip": "c - a*w**2/((x - m)**2 + w**2) | a 1 2 y, m 1 9 @, w .15 2 x, c 2 3 +",
    "Voigt": "a*voigt(x - m, s, g) + c | a 1 2 yx, m 3 7 @, s .2 .8 x, g .2 .8 x, c 0 1 +",
    "log-normal peak": "a*exp(-log(x/m)**2/(2*s**2)) | a 1 2 y, m 1 6 x, s .15 .8 1",
    "skewed peak": "a*exp((s/t)**2/2 - (x - m)/t)*erfc((s/t - (x - m)/s)/sqrt(2))"
    " | a 1 2 y, m 2 5 @, s .2 .6 x, t .5 2 x",
    "Fano resonance": "a*(q*g + x - m)**2/(g**2 + (x - m)**2) + c"
    " | a 1 2 y, q .5 3 1, g .2 1 x, m 3 7 @, c 0 1 +",
    "two peaks": "a*exp(-((x - m)/s)**2) + b*exp(-((x - n)/t)**2) + c"
    " | a 1 2 y, m 2 4.5 @, s .3 1.2 x, b .4 2 y, n 5.5 8 @, t .3 1.2 x, c 0 1 +",
    "four peaks": " + ".join(f"a{i}/(1 + ((x - m{i})/w{i})**2)" for i in range(4))
    + " | "
    + ", ".join(
        f"a{i} .5 2 y, m{i} {1 + 2.2 * i} {2.2 + 2.2 * i} @, w{i} .15 .4 x" for i in range(4)
    ),
    "sinusoid": "a*sin(w*x + p) + c | a 1 2 y, w .5 9 /x, p -3 3 1, c -1 1 +",
    "seasonal": "a*cos(2*pi*(x - t)/P) + c | a 1 2 y, t 0 1 @, P .8 8 x, c -1 1 +",
    "damped wave": "a*exp(-x/t)*cos(w*x + p) + c | a 1 2 y, t 2 10 x, w 1 8 /x, p -3 3 1, c 0 1 +",
    "two tones": "a*sin(v*x + p) + b*sin(w*x + q)"
    " | a 1 2 y, v 1 3.5 /x, p -3 3 1, b .4 2 y, w 4.5 8 /x, q -3 3 1",
    "slit": "a*sinc(k*(x - m))**2 | a 1 2 y, k .8 3 /x, m 3 7 @",
    "resonance": "a/sqrt((w**2 - x**2)**2 + (g*x)**2) | a 1 2 yx^2, w 2 8 x, g .3 2 x",
    "error function": "a*erf((x - m)/w) + c | a 1 2 y, m 2 8 @, w .3 2 x, c 0 1 +",
    "rational": "(a + b*x)/(1 + c*x + d*x**2) | a 0 1 y, b 2 6 y/x, c .1 1 /x, d .1 1 /x^2",
    "plateau": "c + b*Min(x - m, 0) | c 1 2 +, b .1 1 y/x, m 2 8 @",
    "broken line": "c + a*(x - m) + b*Max(x - m, 0) | c 1 2 +, a .1 .5 y/x, b -1 -.3 y/x, m 2 8 @",
    "step": "c + a*(x > m) | c 0 1 +, a 1 2 y, m 1 9 @",
    "delayed rise": "c + a*(x > m)*(1 - exp(-(x - m)/t)) | c 0 1 +, a 1 2 y, m 1 5 @, t .5 3 x",
}


def simulate(text, generator):
    formula, _, ranges = text.partition(" | ")
    ranges = [entry.split() for entry in ranges.split(", ")]
    units = {unit for *_, unit in ranges}
    x_unit, y_unit = 10 ** generator.uniform(-9, 9, 2)
    x_shift = x_unit * 10 ** generator.uniform(0, 6) * generator.integers(-1, 2) * ("@" in units)
    y_shift = y_unit * 10 ** generator.uniform(0, 4) * generator.integers(-1, 2) * ("+" in units)
    truth = {name: generator.uniform(float(low), float(high)) for name, low, high, _ in ranges}
    sizes = {"1": 1, "x": x_unit, "@": x_unit, "y": y_unit, "+": y_unit, "/x": 1 / x_unit}
    sizes |= {"y/x": y_unit / x_unit, "yx": y_unit * x_unit, "yx^2": y_unit * x_unit**2}
    sizes |= {"/x^2": x_unit**-2, "y/x^3": y_unit / x_unit**3}
    sizes["y/x^b"] = y_unit / x_unit ** truth.get("b", 1)
    for name, *_, unit in ranges:
        truth[name] = truth[name] * sizes[unit] + {"@": x_shift, "+": y_shift}.get(unit, 0)
    rows = round(math.exp(generator.uniform(math.log(15 * len(truth)), math.log(3000))))
    even = generator.random() < 0.5
    x = (np.linspace(0, 10, rows) if even else generator.uniform(0, 10, rows)) * x_unit + x_shift
    model = sf.Model(f"y ~ {formula}", list(truth))
    curve = model.evaluate({"x": x}, truth).value
    noise = np.std(curve) * 10 ** generator.uniform(-2.5, -0.7)
    return model, {"x": x, "y": curve + generator.normal(0, noise, rows)}, truth


def best_rss(model, data, **options):
    try:
        return model.fit(data, **options).rss
    except sf.ConvergenceError as error:
        return error.fit.rss if options else math.inf


def main(repeats=50, seed=1):
    warnings.simplefilter("ignore", sf.FitWarning)
    lines, right = [], 0
    for number, (name, text) in enumerate(MODELS.items()):
        hits, times = 0, []
        for repeat in range(repeats):
            model, data, truth = simulate(text, np.random.default_rng([seed, number, repeat]))
            target = best_rss(model, data, start=truth, search=False)
            began = time.perf_counter()
            hits += best_rss(model, data) <= target * (1 + 1e-6)
            times.append(time.perf_counter() - began)
        right += hits
        lines.append([name, f"{hits}/{repeats}", duration(np.median(times))])
    lines.append([f"all {len(MODELS)}", f"{right / (repeats * len(MODELS)):.2%}", ""])
    show("No start, random units and offsets", [["model", "right", "median time"], *lines])


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
