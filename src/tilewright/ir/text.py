"""Kernel IR as text, with its source lines. `syntax` has the form of each operation."""

from __future__ import annotations

import re
from io import StringIO
from pathlib import Path

from xdsl.context import Context
from xdsl.dialects.builtin import Builtin, ModuleOp
from xdsl.ir import Operation, TypeAttribute
from xdsl.parser import Parser, ParserState
from xdsl.printer import Printer
from xdsl.utils.exceptions import ParseError, VerifyException
from xdsl.utils.lexer import Input
from xdsl.utils.mlir_lexer import MLIRLexer, MLIRToken, MLIRTokenKind

from tilewright.diagnostics import InputError, Location, suggest
from tilewright.files import read_text
from tilewright.ir.dialect import TW
from tilewright.ir.tle.dialect import TLE
from tilewright.ir.verifier import InvalidIR, verify

_HINT = "`--dump-ir` writes examples of this form"


def format_ir(op: Operation) -> str:
    stream = StringIO()
    Printer(stream).print_op(op)
    return stream.getvalue() + "\n"


def parse_ir(path: Path) -> ModuleOp:
    """Read and verify a file of kernels."""
    try:
        parser = _Parser(read_text(str(path)), str(path))
    except ParseError as error:
        raise InputError(error.msg, Location(str(path), error.span.get_location().line), hint=_HINT) from None
    try:
        module = parser.parse_module()
        verify(module)
    except ParseError as error:
        raise InputError(error.msg, parser.line_at(error.span.start), hint=_HINT) from None
    except (VerifyException, RecursionError, UnicodeDecodeError) as error:
        raise InputError(str(error), parser.line_at(parser.pos), hint=_HINT) from None
    except InvalidIR as error:
        raise InputError(str(error), parser.line_at(parser.starts.get(error.op, 0)), hint=error.hint or _HINT) from None
    return module


class _Lexer(MLIRLexer):
    # Possessive, because xDSL's own pattern takes exponential time over a string that never ends.
    _unescaped_characters_regex = re.compile(r'"(?:[^"\\\n\v\f]++|\\(?:["nt\\]|[0-9A-Fa-f]{2}))*+"')

    def _lex_string_literal(self, start_pos: int) -> MLIRToken:
        """A string with escapes beyond ASCII, such as the name of a file, is still text."""
        return MLIRToken(MLIRTokenKind.STRING_LIT, super()._lex_string_literal(start_pos).span)


class _Parser(Parser):
    """Remembers where each operation starts, so that the verifier's findings have a line."""

    def __init__(self, text: str, file: str) -> None:
        context = Context()
        context.load_dialect(Builtin)
        context.load_dialect(TW)
        context.load_dialect(TLE)
        self.text, self.file = text, file
        self.starts: dict[Operation, int] = {}
        super().__init__(context, "", file)
        self._parser_state = ParserState(_Lexer(Input(text, file)))

    def line_at(self, position: int) -> Location:
        return Location(self.file, 1 + self.text.count("\n", 0, min(position, len(self.text.rstrip()))))

    def parse_operation(self) -> Operation:
        start = self._current_token.span.start
        op = super().parse_operation()
        self.starts[op] = start
        return op

    def parse_optional_type(self) -> TypeAttribute | None:
        try:
            return super().parse_optional_type()
        except ValueError:  # xDSL does not count a type's parameters before it uses them.
            raise InputError(
                "this type has too few or too many parameters", self.line_at(self.pos), hint=_HINT
            ) from None

    def _get_op_by_name(self, name: str) -> type[Operation]:
        if self.ctx.get_optional_op(name) is None:
            hint = suggest(name, [op.name for op in TW.operations])
            raise InputError(
                f"there is no operation `{name}`", self.line_at(self.text.rfind(name, 0, self.pos)), hint=hint
            )
        return super()._get_op_by_name(name)
