from edgefl_device.support.process import available_memory


def test_available_memory_is_the_least_that_the_system_and_any_limit_leave(tmp_path):
    def write(name, text):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)

    assert available_memory(tmp_path) is None
    write("proc/meminfo", "MemTotal:  426000 kB\nMemFree:  50000 kB\nMemAvailable:  200000 kB\n")
    write("proc/self/cgroup", "0::/system.slice/edgefl.service\n")
    write("sys/fs/cgroup/system.slice/edgefl.service/memory.max", "max\n")
    assert available_memory(tmp_path) == 200_000 * 1024
    write("sys/fs/cgroup/system.slice/memory.max", "150000000\n")
    write("sys/fs/cgroup/system.slice/memory.stat", "anon 60000000\nfile 80000000\nanon_thp 2000000\n")
    assert available_memory(tmp_path) == 90_000_000
