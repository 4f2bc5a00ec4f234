"""The one way in which any stage of the compiler says no."""


class Refusal(Exception):
    """A node or a region that stays on NumPy. The message says why, in the user's report."""


def require(condition: object, otherwise: str) -> None:
    if not condition:
        raise Refusal(otherwise)
