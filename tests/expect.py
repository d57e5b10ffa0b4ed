"""Checks bounds, such as `accuracy.clean>=0.95`, on the JSON document on standard input."""

import json
import re
import sys


def main() -> None:
    document, failed = json.load(sys.stdin), False
    for bound in sys.argv[1:]:
        path, sign, limit = re.split("([<>]=)", bound)
        value = document
        for key in path.split("."):
            value = value[int(key)] if isinstance(value, list) else value[key]
        holds = value >= float(limit) if sign == ">=" else value <= float(limit)
        print(f"{path} = {value}, which {'is' if holds else 'IS NOT'} {sign} {limit}")
        failed |= not holds
    sys.exit(failed)


if __name__ == "__main__":
    main()
