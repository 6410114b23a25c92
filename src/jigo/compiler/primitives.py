"""The traits of JAX's primitives, by name. Every analysis of a jaxpr or a graph reads them here.

An analysis treats a primitive that it does not find here conservatively.
"""

from jigo.compiler.operations import OPERATIONS

#: Each output element depends on the element at the same position of each operand.
ELEMENTWISE = frozenset(OPERATIONS) | {
    *("add_any", "square", "rsqrt", "one_minus_square", "fmuladd", "clamp"),
    *("integer_pow", "polynomial", "select_n", "convert_element_type"),
}
COMPARISONS = frozenset({"lt", "le", "gt", "ge", "eq", "ne", "lt_to", "le_to"})

#: Views that change the shape and repeat elements, but select none.
RESHAPES = frozenset({"broadcast_in_dim", "reshape", "squeeze"})
#: Views whose coordinates are an affine function of the output's, so they need no copy.
STRIDED_VIEWS = frozenset({"broadcast_in_dim", "squeeze", "slice", "transpose"})
#: Views that take no indices.
STATIC_VIEWS = RESHAPES | STRIDED_VIEWS | {"rev", "split", "unstack", "tile"}
#: Each output element is one element of the first operand. Any other operands are indices.
VIEWS = STATIC_VIEWS | {"gather", "dynamic_slice"}
#: Each output element is one element of some operand.
JOINS = frozenset({"concatenate", "stack", "pad", "copy", "copy_p"})

#: Reads and writes of a window, with one scalar start for each axis.
DYNAMIC_SLICES = frozenset({"dynamic_slice", "dynamic_update_slice"})
SCATTERS = frozenset(f"scatter{op}" for op in ("", "-add", "-sub", "-mul", "-min", "-max"))
#: They take indices as operands.
INDEXING = DYNAMIC_SLICES | SCATTERS | {"gather"}

#: Reductions over `axes`, and the element-wise primitive that combines two elements.
REDUCTIONS = {
    "reduce_sum": "add",
    "reduce_prod": "mul",
    "reduce_max": "max",
    "reduce_min": "min",
    "reduce_and": "and",
    "reduce_or": "or",
}
ARG_REDUCTIONS = frozenset({"argmax", "argmin"})
#: Each output element is a signed sum of operand elements, or for `dot_general` of their products.
SUMS = frozenset({"reduce_sum", "cumsum", "scatter-add", "scatter-sub", "dot_general"})

#: They only call a jaxpr. The value is the parameter that holds it.
CALLS = {
    "jit": "jaxpr",
    "closed_call": "call_jaxpr",
    "eval_jaxpr": "call_jaxpr",
    "checkpoint": "jaxpr",
    "remat2": "jaxpr",
    "custom_jvp_call": "call_jaxpr",
    "custom_vjp_call": "call_jaxpr",
}
CONTROL_FLOW = frozenset({"scan", "while", "cond"})
