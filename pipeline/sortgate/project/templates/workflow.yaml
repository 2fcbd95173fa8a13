# Fails a pull request whose lock is stale or whose model misses a check. It needs no data and trains nothing.
# To see the same summary here: `sortgate check --base main`.
name: sortgate
on: pull_request
permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-latest
    defaults:
      run:
        shell: bash
        # If the workspace is a folder of a larger repository, move this file to that one's .github/workflows/
        # and name the folder here.
        working-directory: .
    env:
      # Where pip gets sortgate, as in git+https://HOST/OWNER/sortgate@COMMIT. A repository variable sets it.
      SORTGATE_SOURCE: ${{ vars.SORTGATE_SOURCE || 'INSTALLED_FROM' }}
      BASE: ${{ github.event.pull_request.base.sha }}
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: pip install "sortgate[experiments] @ ${SORTGATE_SOURCE:?set this repository variable}"
      - run: sortgate check --base "$BASE" | tee -a "$GITHUB_STEP_SUMMARY"
