"""From a kernel's source to an LLVM function for any shape. `kernels/language.py` says what it may hold."""

import ast
import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

from llvmlite import ir

from edgefl_kernels.training.kernels.language import (
    DOUBLE,
    FLAG,
    FLOAT,
    INTEGER,
    LANES,
    VECTOR,
    Builder,
    Intrinsic,
    Pointer,
    Rows,
)

_WHOLE = {ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.FloorDiv: "udiv", ast.Mod: "urem"}
_REAL = {ast.Add: "fadd", ast.Sub: "fsub", ast.Mult: "fmul", ast.Div: "fdiv"}
_COMPARISONS = {ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">=", ast.Eq: "==", ast.NotEq: "!="}
_PLAIN: dict[Any, Any] = {int: INTEGER, float: DOUBLE, None: ()}


def translated(function: Callable[..., Any], module: Any, lanes: int) -> Any:
    """It is added to the module once, with all that it calls. Tuples and planes are passed as their parts."""
    name = f"{function.__module__.rpartition('.')[2]}.{function.__name__}"
    if name not in module.globals:
        _Translator(function, module, lanes, name)
    return module.globals[name]


@cache
def _definitions(path: str) -> dict[str, ast.FunctionDef]:
    return {each.name: each for each in ast.parse(Path(path).read_bytes()).body if isinstance(each, ast.FunctionDef)}


def _parts(value: Any) -> list[Any]:
    if isinstance(value, tuple):
        return [part for each in value for part in _parts(each)]
    return [value.address if isinstance(value, Pointer) else value]


def _like(form: Any, parts: Iterator[Any]) -> Any:
    if isinstance(form, tuple):
        members = [_like(each, parts) for each in form]
        return Rows(*members) if isinstance(form, Rows) else tuple(members)
    return Pointer(next(parts), form.element) if isinstance(form, Pointer) else next(parts)


def _signature(function: Callable[..., Any]) -> tuple[tuple[Any, ...], Any]:
    *arguments, result = (_PLAIN.get(kind, kind) for kind in inspect.get_annotations(function).values())
    return tuple(arguments), result


class _Translator(ast.NodeVisitor):
    def __init__(self, function: Callable[..., Any], module: Any, lanes: int, name: str) -> None:
        source, (arguments, result) = _definitions(inspect.getfile(function))[function.__name__], _signature(function)
        given, returned = (
            [ir.VectorType(FLOAT, lanes) if kind is VECTOR else kind for kind in _parts(form)]
            for form in (arguments, result)
        )
        self._result = ir.LiteralStructType(returned)
        own = ir.Function(module, ir.FunctionType(self._result, given), name)
        own.linkage = "internal"
        own.attributes.add("alwaysinline")
        self._globals, self._builder = function.__globals__, Builder(own.append_basic_block(), lanes)
        self._fixed: dict[str, Any] = {}
        self._variables: dict[str, tuple[Any, list[tuple[Any, Any]]]] = {}  # a form, and each part's place and type
        self._go_to(own.append_basic_block())
        changed = {each.id for each in ast.walk(source) if isinstance(each, ast.Name) and type(each.ctx) is ast.Store}
        for argument, value in zip(source.args.args, _like(arguments, iter(own.args)), strict=True):
            if argument.arg in changed:
                self._assign(ast.Name(argument.arg), value)
            else:
                self._fixed[argument.arg] = value
        self._run(source.body[ast.get_docstring(source) is not None :])
        self._builder.ret(self._result(ir.Undefined))

    def generic_visit(self, node: ast.AST) -> Any:
        raise SyntaxError(f"a kernel cannot hold {ast.unparse(node)}")

    def visit_Expr(self, node: ast.Expr) -> None:
        self.visit(node.value)

    def visit_Assign(self, node: ast.Assign) -> None:
        value = self.visit(node.value)
        for target in node.targets:
            self._assign(target, value)

    def visit_AugAssign(self, node: ast.AugAssign) -> None:
        self._assign(node.target, self._combined(node.op, self.visit(node.target), self.visit(node.value)))

    def visit_Return(self, node: ast.Return) -> None:
        builder, result = self._builder, self._result(ir.Undefined)
        for index, part in enumerate(_parts(self.visit(node.value)) if node.value else ()):
            result = builder.insert_value(result, builder.cast(part, self._result.elements[index]), index)
        builder.ret(result)
        builder.position_at_end(builder.append_basic_block())

    def visit_If(self, node: ast.If) -> None:
        with self._builder.if_else(self._truth(node.test)) as branches:
            for branch, body in zip(branches, (node.body, node.orelse), strict=True):
                with branch:
                    self._run(body)

    def visit_While(self, node: ast.While) -> None:
        self._go_to(head := self._builder.append_basic_block())
        with self._repeated(head, self._truth(node.test)):
            self._run(node.body)

    def visit_For(self, node: ast.For) -> None:
        if not (isinstance(node.iter, ast.Call) and ast.unparse(node.iter.func) == "range"):
            raise SyntaxError("a kernel loops only over ranges")
        builder, bounds = self._builder, [self.visit(each) for each in node.iter.args]
        first, last, step = [*[INTEGER(0)] * (len(bounds) == 1), *bounds, INTEGER(1)][:3]
        before = builder.block
        self._go_to(head := builder.append_basic_block())
        (turn := builder.phi(INTEGER)).add_incoming(first, before)
        with self._repeated(head, builder.icmp_signed("<", turn, last)):
            self._fixed[name := ast.unparse(node.target)] = turn
            self._run(node.body)
            turn.add_incoming(builder.add(turn, step, flags=["nsw"]), builder.block)
        self._fixed.pop(name, None)

    def visit_Constant(self, node: ast.Constant) -> Any:
        return self._known(node.value)

    def visit_Name(self, node: ast.Name) -> Any:
        if node.id in self._fixed:
            return self._fixed[node.id]
        if node.id not in self._variables:
            return self._known(self._globals[node.id])
        form, places = self._variables[node.id]
        return _like(form, (self._builder.load(place, typ=kind) for place, kind in places))

    def visit_Attribute(self, node: ast.Attribute) -> Any:
        return self._known(getattr(self._globals[ast.unparse(node.value)], node.attr))

    def visit_Tuple(self, node: ast.Tuple) -> tuple[Any, ...]:
        return tuple(map(self.visit, node.elts))

    def visit_Subscript(self, node: ast.Subscript) -> Any:
        whole, index = self.visit(node.value), self.visit(node.slice)
        if not isinstance(whole, Pointer | Rows):
            return whole[index.constant]
        address, kind = self._element(whole, index)
        value = self._builder.load(address, align=4 if kind == self._builder.floats else None, typ=kind)
        return self._builder.cast(value, DOUBLE if kind == FLOAT else self._builder.common(value))

    def visit_BinOp(self, node: ast.BinOp) -> Any:
        return self._combined(node.op, self.visit(node.left), self.visit(node.right))

    def visit_UnaryOp(self, node: ast.UnaryOp) -> Any:
        if isinstance(node.op, ast.Not):
            return self._builder.not_(self._truth(node.operand))
        return self._combined(ast.Mult(), INTEGER(-1), self.visit(node.operand))

    def visit_BoolOp(self, node: ast.BoolOp) -> Any:
        """All of its operands are worked out."""
        *others, value = map(self.visit, node.values)
        for other in reversed(others):
            pair = self._alike(other, value)
            value = self._builder.select(
                self._builder.cast(other, FLAG), *pair[:: 1 if type(node.op) is ast.Or else -1]
            )
        return value

    def visit_Compare(self, node: ast.Compare) -> Any:
        values, holds = [self.visit(each) for each in (node.left, *node.comparators)], FLAG(1)
        for operator, a, b in zip(node.ops, values, values[1:], strict=False):
            holds = self._builder.and_(holds, self._compared(_COMPARISONS[type(operator)], a, b))
        return holds

    def visit_IfExp(self, node: ast.IfExp) -> Any:
        builder, ends = self._builder, []
        with builder.if_else(self._truth(node.test)) as branches:
            for branch, each in zip(branches, (node.body, node.orelse), strict=True):
                with branch:
                    ends.append((self.visit(each), builder.block))
        result = builder.phi(builder.common(*(value for value, _ in ends)))
        for value, block in ends:
            with builder.goto_block(block):
                result.add_incoming(builder.cast(value, result.type), block)
        return result

    def visit_Call(self, node: ast.Call) -> Any:
        builder, name, values = self._builder, ast.unparse(node.func), [self.visit(each) for each in node.args]
        match name, values:
            case "int", [value]:
                return builder.fptosi(value, INTEGER) if value.type == DOUBLE else builder.cast(value, INTEGER)
            case "float", [value]:
                return builder.cast(value, DOUBLE)
            case "min" | "max", [a, b]:
                return builder.select(self._compared("<" if name == "min" else ">", b, a), *self._alike(b, a))
            case "divmod", [a, b]:
                return builder.udiv(a, b), builder.urem(a, b)
        if isinstance(function := self._globals[name], Intrinsic):
            return function.emit(builder, *values)
        callee, form = translated(function, builder.module, builder.lanes), _signature(function)[1]
        given = zip(_parts(tuple(values)), callee.function_type.args, strict=True)
        result = builder.call(callee, [builder.cast(part, kind) for part, kind in given])
        return _like(form, (builder.extract_value(result, index) for index in range(len(result.type.elements))))

    def _run(self, body: list[ast.stmt]) -> None:
        for statement in body:
            self.visit(statement)

    def _go_to(self, block: Any) -> None:
        self._builder.branch(block)
        self._builder.position_at_end(block)

    @contextmanager
    def _repeated(self, head: Any, goes_on: Any) -> Iterator[None]:
        with self._builder.if_then(goes_on):
            yield
            self._builder.branch(head)

    def _known(self, value: Any) -> Any:
        return DOUBLE(value) if isinstance(value, float) else INTEGER(self._builder.lanes if value is LANES else +value)

    def _truth(self, node: ast.expr) -> Any:
        return self._builder.cast(self.visit(node), FLAG)

    def _alike(self, *values: Any) -> list[Any]:
        return [self._builder.cast(value, self._builder.common(*values)) for value in values]

    def _compared(self, operator: str, a: Any, b: Any) -> Any:
        builder, (a, b) = self._builder, self._alike(a, b)
        real = builder.fcmp_unordered if operator == "!=" else builder.fcmp_ordered
        return (builder.icmp_signed if a.type == INTEGER else real)(operator, a, b)

    def _combined(self, operator: ast.operator, a: Any, b: Any) -> Any:
        builder, kind, (a, b) = self._builder, type(operator), self._alike(a, b)
        if a.type == INTEGER and kind is not ast.Div:
            return getattr(builder, _WHOLE[kind])(a, b, flags=["nsw"] * (kind in _REAL))
        if a.type == INTEGER:
            a, b = builder.cast(a, DOUBLE), builder.cast(b, DOUBLE)
        return getattr(builder, _REAL[kind])(a, b, flags=["contract"] * (a.type != DOUBLE))

    def _element(self, whole: Pointer | Rows, index: Any) -> tuple[Any, Any]:
        """Its address and its type."""
        builder = self._builder
        if isinstance(whole, Pointer):
            return builder.past(whole, index), builder.floats if whole.element is VECTOR else whole.element
        data = whole.data
        for number, stride in zip(index, (whole.row, whole.column, INTEGER(builder.lanes)), strict=True):
            data = Pointer(builder.past(data, builder.mul(number, stride, flags=["nsw"])), FLOAT)
        return data.address, builder.floats

    def _assign(self, target: ast.expr, value: Any) -> None:
        builder = self._builder
        if isinstance(target, ast.Tuple):
            for each, own in zip(target.elts, value, strict=True):
                self._assign(each, own)
        elif isinstance(target, ast.Subscript):
            address, kind = self._element(self.visit(target.value), self.visit(target.slice))
            builder.store(builder.cast(value, kind), address, align=4 if kind == builder.floats else None)
        else:
            if (name := ast.unparse(target)) not in self._variables:
                kinds = [INTEGER if part.type == FLAG else part.type for part in _parts(value)]
                self._variables[name] = value, [(builder.room(kind), kind) for kind in kinds]
            for part, (place, kind) in zip(_parts(value), self._variables[name][1], strict=True):
                builder.store(builder.cast(part, kind), place)
