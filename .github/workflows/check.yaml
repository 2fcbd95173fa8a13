# Fails a pull request whose lock is stale or whose model misses a check. It needs no data and trains nothing.
# To see the same summary here: `sortgate check --base main`.
name: check
on: pull_request
permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-latest
    defaults:
      run:
        shell: bash
    env:
      BASE: ${{ github.event.pull_request.base.sha }}
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: pip install --constraint constraints.txt '.[experiments]'
      - run: sortgate check --base "$BASE" | tee -a "$GITHUB_STEP_SUMMARY"
