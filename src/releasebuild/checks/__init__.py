"""The built-in rules, and how a gate runs them.

Each folder holds the rules of the steps that its `GATES` names. Its `FAMILIES` names its modules of rules, in the order
in which their findings are shown.
"""
