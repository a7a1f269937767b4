# The confusion matrix of a segmentation. A label of 255 is left out.
kernel confusion[C = 19](label: u8[N], guess: u8[N]) -> (counts: i32[C, C]) {
    forall n {
        if label[n] != 255 {
            counts[label[n], guess[n]] += 1
        }
    }
}
