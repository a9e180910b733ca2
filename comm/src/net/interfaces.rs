//! Which of a host's addresses a rank listens on.

use std::net::IpAddr;

use if_addrs::{Interface, get_if_addrs};

use crate::{Error, Result};

/// The address of an interface, IPv4 if it has one. `name` may also be an address.
pub(crate) fn address_of(name: &str) -> Result<IpAddr> {
    if let Ok(address) = name.parse::<IpAddr>() {
        let wildcard = || {
            Error::join(format!(
                "{name} is a wildcard address, which other ranks cannot connect to"
            ))
        };
        return (!address.is_unspecified()).then_some(address).ok_or_else(wildcard);
    }
    let all = usable()?;
    let named = all.iter().filter(|interface| interface.name == name).map(Interface::ip);
    named.min_by_key(IpAddr::is_ipv6).ok_or_else(|| {
        Error::join(format!(
            "no interface named {name:?} has an address: there are {}",
            names(&all)
        ))
    })
}

/// The address of the host's one interface beside loopback.
pub(crate) fn only_external() -> Result<IpAddr> {
    let mut external = usable()?;
    external.retain(|interface| !interface.is_loopback());
    match external.first() {
        Some(first) if external.iter().all(|other| other.name == first.name) => {
            address_of(&first.name)
        }
        _ => Err(Error::join(format!(
            "the job spans hosts, so choose an interface: there are {}",
            names(&usable()?)
        ))),
    }
}

fn usable() -> Result<Vec<Interface>> {
    let all = get_if_addrs()
        .map_err(|error| Error::join(format!("cannot list the interfaces: {error}")))?;
    Ok(all.into_iter().filter(|interface| !interface.is_link_local()).collect())
}

fn names(interfaces: &[Interface]) -> String {
    let names =
        std::collections::BTreeSet::from_iter(interfaces.iter().map(|interface| &*interface.name));
    Vec::from_iter(names).join(", ")
}
