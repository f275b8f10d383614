"""The most that a task may hold. Anything larger is refused before it is worked on."""

MAX_FILE_BYTES = 200 * 2**20
MAX_UNPACKED_BYTES = 2**30
MAX_ROWS = 500_000
# Empty rows too. A spreadsheet may save all of its 1,048,576.
MAX_ROW_NUMBER = 1_100_000
MAX_COLUMNS = 1_000
MAX_CELLS = 10_000_000
MAX_CELL_CHARS = 1_000_000
MAX_ROW_CHARS = 10_000_000
# A workbook stores a repeated text once, so its size on disk does not bound this.
MAX_TABLE_CHARS = MAX_FILE_BYTES
MAX_LABELS = 1_000
MAX_LABEL_CHARS = 200
MAX_PROMPT_CHARS = 500_000
