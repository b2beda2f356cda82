# The best method that we have measured.
_BASE_: teacher.yaml
