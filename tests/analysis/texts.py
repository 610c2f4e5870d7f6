"""A sentence in each of some languages that the analyzer has no rules for."""

OTHER_LANGUAGES = {
    "Vietnamese": "Người lái xe phải trả tiền phạt trong vòng ba mươi ngày, và công ty đã báo.",
    "Hebrew": "הנהג משלם את הקנס בתוך שלושים יום מקבלת ההודעה.",
    "Ukrainian": "Водій сплачує штраф протягом тридцяти днів після отримання повідомлення.",
}
