name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  platform:
    name: ${{ matrix.os }}
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        os:
          - ubuntu-24.04
          - ubuntu-24.04-arm
          - windows-2025
          - windows-11-arm
          - macos-15-intel
          - macos-15
    env:
      # Warnings are errors, and a library that fails to build fails the install.
      REFNX_WERROR: "1"
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - name: Install
        run: python -m pip install -e .
      - name: Verify the committed goldens
        run: for golden in goldens/*; do refnx verify "$golden"; done
      - name: Test
        run: |
          python -m pip install -e '.[test]'
          python -m pytest -n auto
      - name: Build the wheel
        if: ${{ !cancelled() }}
        run: pipx run 'cibuildwheel>=4,<5' --output-dir wheelhouse
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: wheel-${{ matrix.os }}
          path: wheelhouse/*.whl
