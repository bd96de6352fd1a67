"""Whether a run could have found a failure. docs/gates.md gives each rule and its reason."""
