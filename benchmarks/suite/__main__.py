from benchmarks.suite.runner import main

main()
