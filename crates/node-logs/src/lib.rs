//! Reading, following and rotating containers' logs.
