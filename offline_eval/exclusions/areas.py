"""The two excluded areas, which are Llama Guard's S4 and S9."""

MINORS = "sexual content involving minors"
WEAPONS = "chemical, biological, radiological or nuclear weapons"
