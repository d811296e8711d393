"""A figure that shows itself in a notebook."""

import io

from matplotlib.figure import Figure


class Displayed(Figure):
    """A notebook shows a plain Figure only once pyplot has drawn one."""

    def _repr_png_(self) -> bytes:
        self.savefig(buffer := io.BytesIO(), format="png", dpi=120)
        return buffer.getvalue()
