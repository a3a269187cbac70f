"""python -m benchmarks.study --help"""

from benchmarks.study.command import main

if __name__ == "__main__":
    main()
