name: prompt
on: pull_request
permissions:
  contents: read
jobs:
  gate:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - run: pip install -r requirements.txt # which pins loop-replay
      - name: Run the gate and post its summary
        working-directory: <FOLDER>
        env: # A local model needs neither.
          ANTHROPIC_API_KEY: ${{ secrets.ANTHROPIC_API_KEY }}
          OPENAI_API_KEY: ${{ secrets.OPENAI_API_KEY }}
        run: >
          loop ci-gate <SUITE> <CHOICES>
          --mode execute --revision "$GITHUB_SHA" --run-dir "$RUNNER_TEMP/run"
          --markdown "$GITHUB_STEP_SUMMARY"
