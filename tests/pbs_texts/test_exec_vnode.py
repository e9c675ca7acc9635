from res_discovery.pbs.exec_vnode import vnode_names


def test_the_vnodes_of_each_chunk_are_named_in_order():
    assert vnode_names("(a[0]:ncpus=1+a[1]:mem=1gb:ngpus=1)+(b:ncpus=2)") == ["a[0]", "a[1]", "b"]
    assert vnode_names("") == []
