def find(word, lines):
    return [line for line in lines if word in line]
