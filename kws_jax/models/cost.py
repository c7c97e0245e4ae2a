"""Counts the multiply-accumulates (MACs) in a network's traced computation, by module path."""

import collections
import contextlib
import json
import logging
import math
import re
from collections.abc import Callable
from typing import Any
from urllib.parse import quote, unquote

import flax.linen as nn
import jax
from jax.extend.core import Jaxpr, JaxprEqn, jaxprs_in_params

from kws_jax.layers.fusion import plain_layers

logger = logging.getLogger("kws_jax")
ModulePath = tuple[str, ...]
WHILE_BODY = "<while_loop>"
"""Ends the path of MACs that are counted for one iteration, because the trip count is dynamic."""
_SCOPE_PREFIX = "module_path="


def attribute_macs(path: ModulePath) -> contextlib.AbstractContextManager[None]:
    """Returns a context whose MACs `count_macs` attributes to `path`."""
    return jax.named_scope(_SCOPE_PREFIX + quote(json.dumps(path), safe=""))


def _call_in_module_scope(method: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
    if context.module.scope is None:  # An unbound module has no path.
        return method(*args, **kwargs)
    with attribute_macs(context.module.path):
        return method(*args, **kwargs)


def _get_module_path(equation: JaxprEqn, enclosing_path: ModulePath | None) -> ModulePath | None:
    """Returns the path of the innermost module around `equation`, or None outside the network."""
    scopes = re.findall(rf"{_SCOPE_PREFIX}([^/()]+)", str(equation.source_info.name_stack))
    if not scopes:
        return enclosing_path
    path = tuple(json.loads(unquote(scopes[-1])))
    # A cached jaxpr keeps the scopes of its first caller, which may be another module.
    is_stale = enclosing_path is not None and path[: len(enclosing_path)] != enclosing_path
    return enclosing_path if is_stale else path


def _count_primitive_macs(equation: JaxprEqn) -> int:
    """Returns the output's size times the products summed in each element, or 0 for other ops."""
    if equation.primitive.name not in ("dot_general", "conv_general_dilated"):
        return 0
    operands: list[Any] = [*equation.invars, *equation.outvars]
    lhs_shape, rhs_shape, output_shape = (operand.aval.shape for operand in operands)
    dimensions, output_size = equation.params["dimension_numbers"], math.prod(output_shape)
    if equation.primitive.name == "dot_general":
        (contracted_axes, _), _ = dimensions
        return output_size * math.prod(lhs_shape[axis] for axis in contracted_axes)
    fan_in = math.prod(rhs_shape[axis] for axis in dimensions.rhs_spec[1:])
    # A transposed convolution skips the zeros that `lhs_dilation` inserts.
    return output_size * fan_in // math.prod(equation.params["lhs_dilation"])


def _count_jaxpr_macs(
    jaxpr: Jaxpr, enclosing_path: ModulePath | None
) -> collections.Counter[ModulePath]:
    counts: collections.Counter[ModulePath] = collections.Counter()
    for equation in jaxpr.eqns:
        macs, bodies = _count_primitive_macs(equation), list(jaxprs_in_params(equation.params))
        if not (macs or bodies):
            continue
        primitive, path = equation.primitive.name, _get_module_path(equation, enclosing_path)
        if macs and path is not None:
            counts[path] += macs
        body_counts = [_count_jaxpr_macs(body, path) for body in bodies]
        if primitive == "cond":
            body_counts = [max(body_counts, key=collections.Counter.total)]
        iterations = equation.params["length"] if primitive == "scan" else 1
        suffix = (WHILE_BODY,) if primitive == "while" else ()
        for body_count in body_counts:
            for body_path, body_macs in body_count.items():
                counts[body_path + suffix] += iterations * body_macs
    return counts


def count_macs(forward: Callable[..., Any], *arguments: Any) -> dict[ModulePath, int]:
    """Counts the MACs of every matrix product and convolution inside a Flax module.

    Layers are traced in their plain form, so the count does not depend on the backend. A scan
    counts once per iteration, and a conditional counts as its most expensive branch.

    Args:
        forward: The function to trace. What it computes outside any module is not counted.
        *arguments: Its arguments, as arrays or `jax.ShapeDtypeStruct`s.

    Returns:
        The MACs by the path of the innermost module that computes them.
    """
    with plain_layers(), nn.intercept_methods(_call_in_module_scope):
        # A new function each time, because a cached trace would lack the module scopes.
        jaxpr = jax.make_jaxpr(lambda *inputs: forward(*inputs))(*arguments)
    counts = dict(_count_jaxpr_macs(jaxpr, None))
    if any(WHILE_BODY in path for path in counts):
        logger.warning("The MAC count includes only one iteration of each lax.while_loop.")
    return counts
