"""Assemble a program from the .cu files, and parse the declarations that the host must match."""

import re
from functools import cache
from importlib.resources import files
from typing import NamedTuple

from .emitter import FormulaSet, generate_formulas_header

# Division and square roots are within 2 ulp, and have no slow path. Without contraction into FMA,
# every instantiation of a formula rounds alike, so the tile size cannot change a result.
COMPILER_OPTIONS = (
    "--std=c++17",
    "--prec-div=false",
    "--prec-sqrt=false",
    "--fmad=false",
    "--diag-suppress=177",  # a program need not use every constant of its headers
)
REAL_TYPES = {"float32": "float", "float64": "double"}
MATMUL_DTYPES = {"float32": "FULL", "float64": "FULL", "tf32": "TF32", "bfloat16": "BFLOAT16"}
QUALIFIERS = ("const", "__grid_constant__")


class SourceOptions(NamedTuple):
    """Everything that is fixed at compile time. Shapes and hyperparameters are not."""

    program: str  # "steps", "fused" or "layers"
    dtype: str = "float32"
    formulas: FormulaSet = FormulaSet()
    matmul_dtype: str = "float32"  # only for "fused"
    has_embedding: bool = False  # only for "fused"


class Declaration(NamedTuple):
    """A parameter of a kernel, or a field of a record."""

    name: str
    type_name: str  # the C type, or the type pointed to
    is_pointer: bool
    length: int | None  # of an array


class KernelSignature(NamedTuple):
    thread_count: int
    parameters: list[Declaration]


class Source:
    """The text of one program, with its integer constants, kernels and records."""

    def __init__(self, options: SourceOptions) -> None:
        self.options, self.dtype = options, options.dtype
        self.text = (
            f"using Real = {REAL_TYPES[options.dtype]};\n"
            "enum MatmulDtype { MATMUL_FULL, MATMUL_TF32, MATMUL_BFLOAT16 };\n"
            f"constexpr MatmulDtype MATMUL_DTYPE = MATMUL_{MATMUL_DTYPES[options.matmul_dtype]};\n"
            f"constexpr bool HAS_EMBEDDING = {int(options.has_embedding)};\n"
        ) + self._expand_includes(f"{options.program}.cu", set())
        code = re.sub(r"//.*", "", self.text)
        self.constants = {
            name: int(value) for name, value in re.findall(r"constexpr int (\w+) = (\d+);", code)
        }
        kernels = re.findall(r"\nKERNEL\((\w+), \d+\)\s+(\w+)\((.*?)\)", code, re.DOTALL)
        self.kernels = {
            name: KernelSignature(self.constants[threads], self._parse(parameters.split(",")))
            for threads, name, parameters in kernels
        }
        self.records = {
            name: self._parse(fields.split(";")[:-1])
            for name, fields in re.findall(r"\nRECORD (\w+) \{(.*?)\};", code, re.DOTALL)
        }

    def _parse(self, texts: list[str]) -> list[Declaration]:
        declarations = []
        for text in texts:
            declared, _, length = text.strip().removesuffix("]").partition("[")
            *type_words, name = (x for x in re.findall(r"\w+", declared) if x not in QUALIFIERS)
            element_count = self.constants[length] if length else None
            declarations.append(Declaration(name, " ".join(type_words), "*" in text, element_count))
        return declarations

    def _expand_includes(self, file_name: str, included: set[str]) -> str:
        """Inline the includes, since the key of CuPy's disk cache is the text alone."""
        if file_name in included:
            return ""
        included.add(file_name)
        if file_name == "formulas.cuh":
            text = generate_formulas_header(self.options.formulas)
        else:
            text = (files(__package__) / file_name).read_text(encoding="utf-8")
        lines = [f'#line 1 "{file_name}"']
        for number, line in enumerate(text.splitlines(), start=1):
            if include := re.fullmatch(r'#include "(.+)"', line):
                lines.append(self._expand_includes(include[1], included))
                lines.append(f'#line {number + 1} "{file_name}"')
            else:
                lines.append(line)
        return "\n".join(lines) + "\n"


@cache
def get_source(options: SourceOptions) -> Source:
    return Source(options)
