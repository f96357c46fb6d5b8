# From the figures that lib.sh prints to a Markdown table, with the rows in the order of their first figure.
def cell($side): map(select(.side == $side) | .value + (if .bad then " (!)" else "" end))[0] // "-";

[["Incident", "Figure", "Plimsoll", "Upstream"]] + (
  to_entries | map(.value + {order: .key}) | group_by([.incident, .figure]) | sort_by(.[0].order)
  | map([.[0].incident, .[0].figure, cell("ours"), cell("upstream")])
)
| (transpose | map(map(length) | max)) as $widths
| .[:1] + [$widths | map("-" * .)] + .[1:]
| .[]
| "| " + ([., $widths] | transpose | map(.[0] + (" " * (.[1] - (.[0] | length)) // "")) | join(" | ")) + " |"
