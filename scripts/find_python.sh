#!/bin/sh
# Print a Python that is new enough: $PYTHON if set, else the first one found.
# In shell, because an old Python could not even parse the other scripts.

new_enough() {
    "$1" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null
}

if [ -n "${PYTHON:-}" ]; then
    set -- "$PYTHON"
else
    set -- python3 python python3.14 python3.13 python3.12 python3.11 .venv/bin/python
fi

for candidate; do
    if new_enough "$candidate"; then
        echo "$candidate"
        exit 0
    fi
done

found=$("$1" --version 2>&1) || found="not found"
echo "error: Python 3.11 or later is needed, but '$1' is $found." >&2
echo "Install one, and if it is not on PATH, name it: make PYTHON=/path/to/python3 ..." >&2
exit 1
