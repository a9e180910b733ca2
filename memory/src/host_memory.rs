//! Finds how much host memory this process can still allocate.

use std::path::Path;

/// The system's available memory, or the headroom of the tightest cgroup if that is less.
pub(crate) fn available() -> usize {
    let read = |path: &Path| std::fs::read_to_string(path).ok();
    let system = read(Path::new("/proc/meminfo"))
        .and_then(|text| field(&text, "MemAvailable:"))
        .map_or_else(free_pages, |kib| kib * 1024);
    cgroup_headroom(&read).map_or(system, |headroom| headroom.min(system))
}

fn free_pages() -> usize {
    // SAFETY: `sysconf` has no preconditions.
    let (pages, size) =
        unsafe { (libc::sysconf(libc::_SC_AVPHYS_PAGES), libc::sysconf(libc::_SC_PAGESIZE)) };
    (pages.max(0) * size.max(0)) as usize
}

/// The least headroom (limit minus usage) of this process's cgroup and its ancestors, in v1 or v2.
fn cgroup_headroom(read: &dyn Fn(&Path) -> Option<String>) -> Option<usize> {
    const V1: [&str; 4] =
        ["/sys/fs/cgroup/memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_"];
    const V2: [&str; 4] = ["/sys/fs/cgroup", "memory.max", "memory.current", ""];
    let headroom_of_line = |line: &str| {
        let (controllers, group) = line.split_once(':')?.1.split_once(':')?;
        let [mount, limit, usage, prefix] = match controllers {
            "" => V2,
            _ if controllers.split(',').any(|name| name == "memory") => V1,
            _ => return None,
        };
        let headroom_in = |group: &Path| {
            let file = |name| read(&Path::new(mount).join(group).join(name));
            let number = |name| file(name)?.trim().parse::<usize>().ok();
            // The page cache counts as free, since the kernel drops it before it refuses memory.
            // Files in tmpfs cannot be dropped, and are not in these two counts.
            let statistics = file("memory.stat").unwrap_or_default();
            let cache = |list| field(&statistics, &format!("{prefix}{list}_file ")).unwrap_or(0);
            let cache = cache("active") + cache("inactive");
            Some(number(limit)?.saturating_sub(number(usage)?.saturating_sub(cache)))
        };
        Path::new(group.trim_start_matches('/')).ancestors().filter_map(headroom_in).min()
    };
    read(Path::new("/proc/self/cgroup"))?.lines().filter_map(headroom_of_line).min()
}

fn field(text: &str, name: &str) -> Option<usize> {
    text.lines().find_map(|line| line.strip_prefix(name)?.split_whitespace().next()?.parse().ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn headroom(files: &[(&str, &str)]) -> Option<usize> {
        cgroup_headroom(&|path| {
            files.iter().find(|(name, _)| Path::new(name) == path).map(|(_, text)| text.to_string())
        })
    }

    #[test]
    fn the_tightest_ancestor_decides() {
        let files = [
            ("/proc/self/cgroup", "0::/job/step\n"),
            ("/sys/fs/cgroup/job/step/memory.max", "max\n"),
            ("/sys/fs/cgroup/job/step/memory.current", "100\n"),
            ("/sys/fs/cgroup/job/memory.max", "1000\n"),
            ("/sys/fs/cgroup/job/memory.current", "700\n"),
            (
                "/sys/fs/cgroup/job/memory.stat",
                "anon 500\nshmem 30\ninactive_file 50\nactive_file 150\n",
            ),
        ];
        assert_eq!(headroom(&files), Some(500));
        assert_eq!(headroom(&files[..3]), None);
    }

    #[test]
    fn a_version_1_container_sees_its_group_as_the_root() {
        let files = [
            ("/proc/self/cgroup", "5:cpu:/x\n4:memory:/docker/abc\n"),
            ("/sys/fs/cgroup/memory/memory.limit_in_bytes", "900\n"),
            ("/sys/fs/cgroup/memory/memory.usage_in_bytes", "300\n"),
        ];
        assert_eq!(headroom(&files), Some(600));
    }
}
