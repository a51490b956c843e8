"""MLflow's rules for a registered model's name and alias, which can be checked before a study and without MLflow."""

import re


def check_registry_names(name: str, alias: str | None) -> None:
    if not isinstance(name, str) or not name.strip(" .") or re.search("[/:]", name):
        raise ValueError(f"MLflow cannot register a model as {name!r}. Give a name, without a slash or a colon.")
    if alias is not None and not re.fullmatch(r"(?i)(?!(latest|v\d+)$)[\w-]{1,255}", str(alias)):
        raise ValueError(
            f"MLflow refuses the alias {alias!r}. Use letters, digits, - and _, as in 'champion'. It keeps 'latest', "
            "and v with a number, for the versions themselves."
        )
