//! Macros that declare the fields of an object that a part reads.

/// Declares structs whose fields all borrow from the text, and may all be absent.
#[macro_export]
macro_rules! borrowed {
    ($($(#[$outer:meta])* struct $name:ident {
        $($(#[$inner:meta])* $field:ident: $type:ty,)* $(; $($owned:ident: $owned_type:ty,)*)?
    })*) => {$(
        #[derive(Default, Deserialize)]
        $(#[$outer])*
        #[serde(default, rename_all = "camelCase")]
        struct $name<'a> {
            $(#[serde(borrow)] $(#[$inner])* $field: $type,)*
            $($($owned: $owned_type,)*)?
        }
    )*};
}
