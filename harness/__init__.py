"""What the tests and the benchmarks share: real processes, traffic, known logs and fault drills."""
