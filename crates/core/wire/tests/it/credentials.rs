//! Authorities and credentials as they are kept.

use std::collections::BTreeSet;

use shoal_wire::{Authority, Credential, CredentialError, Identity, Validity};

fn issue(authority: &Authority) -> Credential {
    authority.issue(Identity::Node(1), Validity::Forever).unwrap()
}

#[test]
fn every_identity_survives_both_forms_from_a_reloaded_authority() {
    let authority = Authority::from_pem(&Authority::generate().unwrap().to_pem()).unwrap();
    for identity in
        [Identity::Node(u32::MAX), Identity::Client("a.b_c-d@e".into()), Identity::Joiner]
    {
        let credential = authority.issue(identity.clone(), Validity::Forever).unwrap();
        let credential = Credential::from_pem(&credential.to_pem()).unwrap();
        assert_eq!(Credential::from_bytes(&credential.to_bytes()).unwrap().identity(), &identity);
    }
}

#[test]
fn sizes_do_not_depend_on_the_keys() {
    let sizes = (0..300).map(|_| issue(&Authority::generate().unwrap()).to_bytes().len());
    assert_eq!(sizes.collect::<BTreeSet<_>>().len(), 1);
}

#[test]
fn debug_output_holds_no_key() {
    let authority = Authority::generate().unwrap();
    assert_eq!(format!("{:?}", issue(&authority)), "Credential { identity: Node(1), .. }");
    assert_eq!(format!("{authority:?}").len(), r#"Authority("Shoal 0123456789abcdef")"#.len());
}

#[test]
fn a_name_that_could_be_misread_is_refused() {
    let authority = Authority::generate().unwrap();
    for name in ["", "a:b", "a b", "a\n", "é", &"a".repeat(65)] {
        let error = authority.issue(Identity::Client(name.into()), Validity::Forever).unwrap_err();
        assert_eq!(error, CredentialError::ClientName(name.into()));
    }
}

#[test]
fn a_cut_or_newer_token_is_refused() {
    let mut bytes = issue(&Authority::generate().unwrap()).to_bytes();
    assert!((0..bytes.len()).all(|len| Credential::from_bytes(&bytes[..len]).is_err()));
    bytes[0] = 2;
    assert_eq!(Credential::from_bytes(&bytes).unwrap_err(), CredentialError::Version(2));
}

#[test]
fn parts_that_do_not_belong_together_are_refused() {
    let [ours, theirs] = [(); 2].map(|()| Authority::generate().unwrap());
    let mix = |ours: String, theirs: String, section: usize| {
        let mut sections = pem::parse_many(ours).unwrap();
        sections[section] = pem::parse_many(theirs).unwrap().remove(section);
        pem::encode_many(&sections)
    };
    for section in 0..3 {
        let mixed = mix(issue(&ours).to_pem(), issue(&theirs).to_pem(), section);
        assert!(matches!(Credential::from_pem(&mixed), Err(CredentialError::Damaged(_))));
    }
    assert!(Authority::from_pem(&mix(ours.to_pem(), theirs.to_pem(), 1)).is_err());
    assert!(Authority::from_pem(&issue(&ours).to_pem()).is_err());
    assert!(Credential::from_pem(&ours.to_pem()).is_err());
    assert!(Credential::from_pem("not PEM").is_err());
}
