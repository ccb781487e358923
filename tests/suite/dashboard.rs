pub const ROUTES: [&str; 0] = [];
