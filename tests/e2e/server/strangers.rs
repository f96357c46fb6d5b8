//! Callers without credentials can hold only a limited number of connections to the agent's port.

mod ours {
    use std::io::{ErrorKind, Read, Write};
    use std::net::TcpStream;

    use crate::harness::{Namespace, Run, eventually};
    use crate::server::direct::Caller;

    fn is_closed(mut stream: &TcpStream) -> bool {
        stream.set_nonblocking(true).unwrap();
        !stream
            .read(&mut [0])
            .is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
    }

    #[test]
    fn unfinished_requests_make_way_for_others() {
        let namespace = Namespace::shared();
        let sandbox = namespace.sandbox;
        let administrator = Caller::administrator(sandbox);
        let (status, mut known) = administrator.send("GET /healthz", "HTTP/1.1", "");
        assert_eq!(status, 200);
        known.read_exact(&mut [0; 2]).unwrap();

        let address = sandbox.control("publish").arg("0:10250").run().success();
        let strangers: Vec<_> = (0..200)
            .map(|_| TcpStream::connect(&address).unwrap())
            .collect();
        eventually("the oldest strangers to be turned out", || {
            Some(strangers.iter().filter(|stream| !is_closed(stream)).count())
                .filter(|open| *open <= 128)
        });
        // The time limit on a handshake would close them too, but only in the end.
        eventually("the reason in the log", || {
            sandbox
                .log("node")
                .contains("too many have shown no credentials")
                .then_some(())
        });
        assert_eq!(administrator.call("GET /healthz").0, 200);

        known.write_all(b"GET /healthz HTTP/1.0\r\n\r\n").unwrap();
        assert!(
            std::io::read_to_string(known).unwrap().ends_with("ok"),
            "a known caller lost its connection"
        );
    }
}
