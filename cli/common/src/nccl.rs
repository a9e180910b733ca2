//! The environment variables that the command and the Python package set for NCCL.

/// The variables that a rank needs, without those that the user has already set.
///
/// NCCL refuses two ranks on one GPU unless they seem to be on different hosts. So if `shares_gpu`
/// is set, the rank gets a host id made from `process_name`, which must be unique in the job.
/// NCCL uses `interface`, which is a name or an address, or else loopback if `is_one_host` is set.
pub fn nccl_variables(
    process_name: &str,
    shares_gpu: bool,
    is_one_host: bool,
    interface: Option<&str>,
) -> Vec<(&'static str, String)> {
    let named = interface.map(|interface| format!("={}", interface_name(interface)));
    let interface = named.or(is_one_host.then(|| "lo".into()));
    let mut variables = Vec::from_iter(interface.map(|name| ("NCCL_SOCKET_IFNAME", name)));
    if shares_gpu {
        variables.push(("NCCL_HOSTID", format!("gpushuffle-{process_name}")));
        let sockets_only =
            [("NCCL_NET", "Socket"), ("NCCL_IB_DISABLE", "1"), ("NCCL_RAS_ENABLE", "0")];
        variables.extend(sockets_only.map(|(name, value)| (name, value.into())));
    }
    variables.retain(|(name, _)| std::env::var_os(name).is_none());
    variables
}

/// Turns an address into the name of its interface, because NCCL accepts only names.
fn interface_name(name_or_address: &str) -> String {
    let mut interfaces = if_addrs::get_if_addrs().unwrap_or_default().into_iter();
    let found = interfaces.find(|interface| name_or_address.parse() == Ok(interface.ip()));
    found.map_or(name_or_address.to_owned(), |interface| interface.name)
}
