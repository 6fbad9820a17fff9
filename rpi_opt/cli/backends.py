"""`rpi-opt backends`."""


def backends() -> None:
    """List the installed solver backends, and what each can do."""
    from rich.console import Console
    from rich.table import Table

    from rpi_opt.solvers.programs.backends import installed

    abilities = {
        "Nearest(2)": "quadratic",
        "sparse programs": "sparse",
        "constraints on weights": "constraints",
    }
    table = Table("backend", *abilities, box=None)
    for backend in installed():
        marks = ("yes" if need in backend.capabilities else "no" for need in abilities.values())
        table.add_row(backend.name, *marks)
    console = Console(highlight=False)
    console.print(table)
    console.print("\nAll run L1, LInf, Lp, Nearest(1) and Nearest(inf). Any other p is like 2.")
    console.print("'auto' tries daqp, piqp and highs in turn, or cvxpy for constraints.")
