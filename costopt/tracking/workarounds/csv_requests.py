"""CSV requests to a served model.

MLflow's server asks the signature for pandas dtypes, and refuses the request if an input is of any type. Typed inputs
would refuse categories, and Unity Catalog refuses a signature without inputs.
"""

from functools import cache, wraps
from typing import Any


@cache
def allow_csv() -> None:
    """Patch `Schema`, once, to give no dtypes for such inputs. pandas then infers them."""
    from mlflow.types.schema import AnyType, Schema

    typed = Schema.pandas_types

    @wraps(typed)
    def pandas_types(schema: Schema) -> list[Any]:
        return [] if all(isinstance(one.type, AnyType) for one in schema.inputs) else typed(schema)

    Schema.pandas_types = pandas_types
