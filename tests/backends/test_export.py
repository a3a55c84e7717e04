"""The generated Python module, which also checks the vector back end."""

import ast
import importlib.util
import io
import os
import py_compile
import re
import subprocess
import sys
import tokenize
from pathlib import Path

import numba
import numpy as np
import pytest
import sympy as sp

import symfit_core as sf
from symfit_core.backends.source import step, template
from symfit_core.backends.source.printer import Printer
from symfit_core.compiler.integrals import Y, integral
from symfit_core.graph.node import INFINITY, ONE, ZERO, symbol
from symfit_core.graph.operations import call, evaluate

X = np.linspace(0, 3, 13)
VALUES = {"a": 1.3, "b": 0.7, "c": 0.4}
# A name at the top level of a module that is not one of its public functions.
SHARED_NAME = re.compile(r"\b(?:_[A-Za-z]\w*|[A-Z]{4,})\b")


def exported(model, folder):
    model.export(folder / "generated.py")
    spec = importlib.util.spec_from_file_location("generated", folder / "generated.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def assert_agree(model, module, data, values):
    expected = model.evaluate(data, values, order=2)
    responses = np.resize(data["y"], len(expected.value))
    np.testing.assert_allclose(
        module.residual(values, data), responses - expected.value, atol=1e-12
    )
    np.testing.assert_allclose(module.jacobian(values, data), expected.jacobian, 1e-10, 1e-12)
    np.testing.assert_allclose(module.hessian(values, data), expected.hessian, 1e-9, 1e-11)


@pytest.mark.parametrize(
    "expression",
    [
        "a*x**b/(c**b + x**b) + sin(b*x)/(b*x) - 2**-(x > 1)",
        "Piecewise((a*sqrt(x - b), (x > b) & ~(x > 2.9)), (Max(c, x)**-2, x < 9)) + Abs(x - c)",
        "erf(a*x) + loggamma(b + x)*besselk(1, c + x) + polygamma(2, a + x) + exp(x)*erfc(b*x)",
        "LambertW(a*x) + voigt(x - a, b, c)",
    ],
)
def test_both_back_ends_agree(expression, tmp_path):
    model = sf.Model(f"y ~ {expression}", "a b c")
    assert_agree(model, exported(model, tmp_path), {"x": X, "y": X * 0 + 1}, VALUES)


def test_the_vector_functions_of_the_fit_against_the_c_library():
    functions = "exp", "expm1", "log1p", "sin", "tan", "atan", "asinh", "tanh", "erfc", "erfcx"
    roots = [call(name, symbol("x")) for name in functions]
    roots += [call("atan2", 2, symbol("x")), abs(symbol("x")) ** 0.3, symbol("x") ** -3]
    for kind in "j", "y", "i", "k", "i_scaled", "k_scaled":
        roots += [call(f"bessel{kind}", order, abs(symbol("x"))) for order in (-1, 0)]
    printer = Printer()
    text = printer.formula("values", {"x": "x"}, roots, vector=True)
    module = {}
    exec(sf.Model("y ~ sin(a*x) + gamma(x)", "a").source(), module)
    exec("\n".join([*printer.helpers, text]), module)
    values = module["values"]
    compiled = numba.njit(lambda x: values(x))
    for x in np.random.default_rng(0).normal(0, 2, 50).tolist():
        np.testing.assert_allclose(compiled(x), evaluate(roots, {"x": x}), 1e-14, 1e-15)


def test_levels_and_several_statements(tmp_path):
    model = sf.Model(["y ~ a[g]*exp(-b*x)", "y ~ c*x + b"], "b a c")
    data = {"x": X, "y": np.cos(X), "g": np.resize([1.0, 2.0, 10.0], 13)}
    values = {"a[1]": 1, "a[2]": 2, "a[10]": 3, "b": 0.5, "c": 2}
    module = exported(model, tmp_path)
    assert module.names(data) == ["b", "a[1]", "a[2]", "a[10]", "c"]
    assert_agree(model, module, data, values)


def test_the_module_fits_alone_and_a_second_process_compiles_nothing(tmp_path):
    model = sf.Model("y ~ a*exp(-b*x) + c*gamma(1 + x)", "a b c")
    data = {"x": X.tolist(), "y": (2 * np.exp(-X) + 0.02 * np.cos(9 * X)).tolist()}
    model.export(tmp_path / "decay.py")
    fit = model.fit(data)
    environment = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"}
    for hits, load in enumerate(["runpy.run_path('decay.py')", "vars(__import__('decay'))"]):
        script = (
            "import runpy, sys; sys.modules['symfit_core'] = sys.modules['sympy'] = None; "
            f"decay = {load}; fit = decay['fit']({data}, {VALUES}); "
            "print([fit.params, fit.stderr, len(decay['_descend'].stats.cache_hits)])"
        )
        command = [sys.executable, "-W", "error", "-c", script]
        result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True)
        assert not result.stderr
        expected = [pytest.approx(fit.params), pytest.approx(fit.stderr), hits]
        assert ast.literal_eval(result.stdout.decode()) == expected


def test_kernels_can_be_called_from_compiled_code(tmp_path):
    kernel = exported(sf.Model("y ~ a*x**2 + b", "a b"), tmp_path).residual_kernel

    @numba.njit
    def second_residual(params, x, y):
        return kernel(params, x, y)[1]

    large = np.array([0, 1, 2**40, 3])[::2]
    assert second_residual(np.array([2.0, 0.0]), large, np.zeros(2)) == -(2.0**81)
    for params, y in (np.ones(1), np.zeros(2)), (np.ones(2), np.zeros(1)):
        with pytest.raises(ValueError, match="takes 2 params, and columns of one length"):
            second_residual(params, large, y)


def test_what_cannot_be_exported_is_refused():
    data = {"x": X, "y": np.cos(X)}
    wide = "y ~ Poisson(" + " + ".join(f"b{i}*x{i}" for i in range(51)) + ")"
    for model, cause in [
        (sf.lm("y ~ x", data).model, "sf.lm"),
        (sf.Model(sf.Mixture("y ~ Normal(m, s)", k=2), "m s"), "Mixture"),
        (sf.Model(wide, [f"b{i}" for i in range(51)]), "limit is 50"),
    ]:
        with pytest.raises(sf.ModelError, match=cause):
            model.source()
    series = integral(-Y * symbol("a"), (ZERO, INFINITY), (ZERO, ONE), discrete=True)
    with pytest.raises(sf.ModelError, match="needs a routine of symfit_core"):
        Printer().code([series], {"a": "a"})


def test_names_cannot_become_code(tmp_path):
    names = [
        '"""\nraise SystemExit\n"""',
        "x); exit(",
        "np",
        "i",
        "out",
        "lambda",
        "t0",
        "$MODEL",
        "é'\\",
        "len",
        "params",
        "rows",
    ]
    column = sp.Symbol("np_rows\n1/0")
    mean = sum(sp.Symbol(name) ** 2 * column**k for k, name in enumerate(names))
    model = sf.Model(sp.Eq(sp.Symbol("y"), mean), names)
    assert model.source().isascii()
    assert_agree(
        model, exported(model, tmp_path), {column.name: X, "y": X}, dict.fromkeys(names, 0.1)
    )


def test_the_source_reads_like_the_model_and_holds_only_what_that_reaches():
    source = sf.Model("y ~ a*exp(-k*x)", "a k").source()
    assert source.index("out[i] = y - a*np.exp(-k*x)") < source.index("def fit(")
    assert source.index("def names(") < source.index("3. Machinery")
    assert not re.search("llvm|corner|smoothing|is_exact|Max|#if|##", source)


@pytest.mark.parametrize(
    ("statements", "params"),
    [
        ("y ~ a*x", "a"),
        ("y ~ a[g]*exp(-x**2/w**2) + Max(x - c, 0)", "a w c"),
        (["y ~ a*sin(x)", "z ~ gamma(a + b*x)"], "a b"),
        (sp.sympify("Eq(y, a*x**n)").subs("n", sp.Symbol("n", positive=True, integer=True)), "a n"),
        ("y ~ Laplace(m, s)", "m s"),
        (["y ~ Pareto(m[g], s)", sf.Density("z", "exp(-(z/w)**4 - z)", (0, None))], "m s w"),
    ],
)
def test_a_module_defines_just_the_names_that_it_uses(statements, params):
    tree = ast.parse(sf.Model(statements, params).source())
    names = [node for node in ast.walk(tree) if isinstance(node, ast.Name)]
    defined = {node.id for node in names if isinstance(node.ctx, ast.Store)}
    defined |= {node.name for node in tree.body if isinstance(node, ast.FunctionDef | ast.ClassDef)}
    used = {node.id for node in names if isinstance(node.ctx, ast.Load)}
    assert set(filter(SHARED_NAME.fullmatch, defined ^ used)) == set()


@pytest.mark.parametrize(
    "path", sorted(Path(template.__file__).parent.glob("templates/*")), ids=lambda path: path.stem
)
def test_a_template_lists_the_names_that_it_takes(path):
    text = path.read_text().replace("$VARIANT", "variant")
    tokens = tokenize.generate_tokens(io.StringIO(text).readline)
    used = {token.string for token in tokens if SHARED_NAME.fullmatch(token.string)}
    defined = re.findall(r"^(?:def \w+|class \w+|\w[\w, ]* =)", text, re.MULTILINE)
    notes = " ".join(re.findall("^##(.*)", text, re.MULTILINE)).partition("Takes:")[2]
    assert set(SHARED_NAME.findall(notes)) == used - set(SHARED_NAME.findall(" ".join(defined)))


def test_the_looped_step_is_the_unrolled_one():
    size = step.MOST_UNROLLED_UNKNOWNS + 1
    names = [f"b{i}" for i in range(size)]
    module = {}
    exec(sf.Model("y ~ " + " + ".join(f"{b}*x{b}" for b in names), names).source(), module)
    looped = module["_step"]
    exec(step.unrolled_step(Printer(), size), module)
    random = np.random.default_rng(0)
    for damping in [0.0, 0.3] * 10:
        rows = random.normal(size=(20, size + 1)) * (random.random(size + 1) > 0.1)
        sums = (rows.T @ rows)[np.tril_indices(size + 1)]
        limits = np.array([random.choice([0, -0.1, -np.inf], size), np.full(size, 0.2)])
        problem = sums, module["_LAYOUT"].envelope, damping, np.zeros(size), limits
        found = []
        for solve in looped, module["_step"]:
            trial = np.empty(size)
            cov = np.empty((size, size))
            with np.errstate(divide="ignore"):
                found.append([*solve(*problem, trial, cov, True), *trial, *cov.flat])
        np.testing.assert_allclose(*found, 1e-10, 1e-14)


def test_exporting_again_leaves_no_stale_bytecode(tmp_path):
    path = tmp_path / "generated.py"
    sf.Model("y ~ a*x**2.5", "a").export(path)
    py_compile.compile(path, invalidation_mode=py_compile.PycInvalidationMode.UNCHECKED_HASH)
    module = exported(sf.Model("y ~ a*x**3.5", "a"), tmp_path)
    assert module.STATEMENTS[0]["text"] == "y ~ a*x**3.5"
