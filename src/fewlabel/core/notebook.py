"""How results show at a prompt and in a notebook."""

from html import escape

# MathJax would otherwise set whatever lies between two dollar signs.
PLAIN = 'class="tex2jax_ignore mathjax_ignore"'
CELL = 'style="text-align:left;vertical-align:top;overflow-wrap:anywhere"'


class Summarised:
    """Shows as its `facts`. They name no patient, since notebooks get passed on."""

    def facts(self) -> dict[str, str]:
        """Each under its title. An empty one is not shown."""
        raise NotImplementedError

    def __repr__(self) -> str:
        return "\n".join([type(self).__name__, *(f"  {name:<12} {it}" for name, it in self.facts().items() if it)])

    def _repr_html_(self) -> str:
        rows = (
            f'<tr><th style="text-align:left;vertical-align:top">{escape(name)}</th><td {CELL}>{escape(fact)}</td></tr>'
            for name, fact in self.facts().items()
            if fact
        )
        return f"<div {PLAIN}><strong>{escape(type(self).__name__)}</strong><table>{''.join(rows)}</table></div>"
