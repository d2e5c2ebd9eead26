use shoal_placement::*;

#[test]
fn layouts_read_as_people_write_them() {
    let cases = [
        ("3x", "3x"),
        (" 2X ", "2x"),
        ("1x", "1x"),
        ("8x", "8x"),
        ("4 + 2", "4+2"),
        ("16+4", "16+4"),
        ("1+2", "3x"),
    ];
    for (text, shown) in cases {
        assert_eq!(text.parse::<Layout>().unwrap().to_string(), shown);
    }
    assert_eq!("3x".parse(), Ok(Layout { k: 1, m: 2 }));
    for text in [
        "", "x", "3", "0x", "9x", "300x", "+3x", "-1x", "4+0", "0+2", "17+2", "4+5", "4++2",
        "4+2x", "３x",
    ] {
        assert!(text.parse::<Layout>().unwrap_err().to_string().contains("as 3x"), "{text}");
    }
}

#[test]
fn classes_and_domains_read_in_any_case() {
    assert_eq!(" NVMe".parse(), Ok(DeviceClass::Nvme));
    assert_eq!("Rack".parse(), Ok(FailureDomain::Rack));
    assert_eq!(
        "tape".parse::<DeviceClass>().unwrap_err().to_string(),
        "\"tape\" is not a device class: write hdd, ssd or nvme"
    );
}
