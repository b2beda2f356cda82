# The one method that has beaten source-only in our runs.
_BASE_: teacher.yaml
