from graphlib import TopologicalSorter

import grimp


def test_no_modules_import_each_other_in_a_circle():
    graph = grimp.build_graph(
        "armstream", "armstream_producers", "armstream_schemas", cache_dir=None
    )
    imports = {it: graph.find_modules_directly_imported_by(it) for it in graph.modules}
    assert len(list(TopologicalSorter(imports).static_order())) == len(graph.modules) > 100
