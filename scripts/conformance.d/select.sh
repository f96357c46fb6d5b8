# shellcheck shell=bash
# Chooses among the suite's tests.

# Reads names, and prints "GROUP NAME" for each that the rules in the file $1 select.
apply_rules() {
  awk '
    NR == FNR { if (NF && !/^#/) { group[++rules] = $1; sub(/^[a-z]+ +/, ""); pattern[rules] = $0 }; next }
    {
      for (rule = 1; rule <= rules && $0 !~ pattern[rule]; rule++);
      if (rule <= rules && group[rule] != "skip") print group[rule], $0
    }' "$1" -
}

# Passes on the lines that match $1 and don't match $2. An empty $2 drops none.
narrow() {
  local line
  while IFS= read -r line; do
    if [[ $line =~ $1 && ! ($2 && $line =~ $2) ]]; then echo "$line"; fi
  done
}
